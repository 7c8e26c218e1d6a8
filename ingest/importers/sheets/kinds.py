"""The four kinds of sheet behind one interface, so that one editor serves them all."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, time
from decimal import Decimal
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from msgspec.structs import asdict, replace

from cacheledger.core.currencies import format_exact
from cacheledger.core.errors import BadInput
from cacheledger.core.money.accounts import AccountsLoaded
from cacheledger.core.money.budgets import TOKENS, Budget, BudgetsLoaded
from cacheledger.core.money.owners import OwnersLoaded
from cacheledger.core.money.rates import RatesLoaded
from cacheledger.core.times import to_datetime
from ingest.importers.sheets import accounts, budgets, fields, owners, rates
from ingest.importers.sheets.cells import detect_notation
from ingest.importers.sheets.fields import SheetField
from ingest.importers.sheets.reader import SheetLayout, SheetRow, with_title
from ledger.access import Principal
from ledger.analytics.reader import LedgerReader
from ledger.ledger import Ledger
from ledger.reports.finance import listings
from ledger.services.accounts import plan_accounts
from ledger.services.sheet_plans import SheetLoad, SheetPlan
from ledger.services.sheets import plan_budgets, plan_owners, plan_rates

FORM_SOURCE = "a form"
"""What a load records in place of a file's name."""


@dataclass(frozen=True)
class SheetKind:
    name: str
    noun: str
    """What one row is called."""
    layout: SheetLayout
    fields: Sequence[SheetField]
    read: Callable[[Path], Any]
    parse_row: Callable[[SheetRow], Any]
    load: Callable[[Any, str, Any], SheetLoad]
    """Takes the rows, their source and the rows to remove."""
    plan: Callable[[Ledger, Principal, Any], SheetPlan]
    in_force: Callable[[LedgerReader], Sequence[Any]]
    """The rows that the reader's viewer may see."""

    def plan_file(self, ledger: Ledger, principal: Principal, path: Path, *, whole: bool) -> SheetPlan:
        """With `whole`, the rows in force that the file lacks are removed."""
        principal.require("finance", None)
        plan = self.plan(ledger, principal, self.read(path))
        if whole and plan.untouched:
            return self.plan(ledger, principal, replace(plan.load, removed=tuple(plan.untouched)))
        return plan

    def plan_edit(
        self, ledger: Ledger, principal: Principal, old: Any, typed: Mapping[str, str] | None
    ) -> SheetPlan:
        """Plans to replace the row `old` with the `typed` cells. Either may be None, to add or remove one."""
        rows = () if typed is None else (self._parse_cells(typed),)
        plan = self.plan(ledger, principal, self.load(rows, FORM_SOURCE, ()))
        if old is not None and old not in plan.earlier:
            raise BadInput(f"someone has just changed that {self.noun}; choose it again")
        if old is None or any(row.key == old.key for row in plan.rows):
            return plan
        return self.plan(ledger, principal, replace(plan.load, removed=(old,)))

    def cells(self, row: Any, zone: ZoneInfo) -> dict[str, str]:
        """The row's text in each column, which parses to the same row. A midnight in `zone` is a date."""
        values = _budget_values(row) if isinstance(row, Budget) else asdict(row) | _start(row.effective, zone)
        return {each.column: _text(values.get(each.column), values.get("currency")) for each in self.fields}

    def _parse_cells(self, typed: Mapping[str, str]) -> Any:
        cells = {column: text.strip() for column, text in typed.items() if text.strip()}
        numbers, dates = (
            [cells[column] for column in columns if column in cells]
            for columns in (self.layout.numbers, self.layout.dates)
        )
        try:
            return self.parse_row(SheetRow(1, cells, detect_notation(numbers, dates)))
        except BadInput as error:
            labels = {each.column: each.label for each in self.fields}
            raise BadInput(with_title(str(error), labels)) from None


def _budget_values(budget: Budget) -> dict[str, Any]:
    return asdict(budget.target) | {
        "amount": budget.amount,
        "currency": budget.unit,
        "period": budget.period,
        "time zone": budget.zone,
        "thresholds": " ".join(f"{each}%" for each in budget.thresholds),
        "kill switch": "yes" if budget.kill_switch else "no",
        "from": None if budget.valid_from == date.min else budget.valid_from,
        "until": None if budget.valid_until == date.max else budget.valid_until,
    }


def _start(effective: int, zone: ZoneInfo) -> dict[str, Any]:
    if not effective:
        return {}
    if (local := to_datetime(effective, zone)).time() == time():
        return {"from": local.date(), "time zone": zone.key}
    return {"from": to_datetime(effective).replace(tzinfo=None), "time zone": "UTC"}


def _text(value: object, unit: str | None) -> str:
    if isinstance(value, Decimal):
        text = format_exact(value, unit) if unit and unit != TOKENS else f"{value:f}"
        return f"{text}0" if len(text.partition(".")[2]) == 3 else text  # 1.125 could be read as 1,125.
    return "" if value is None else str(value)


RATES = SheetKind(
    "rates",
    "rate",
    rates.LAYOUT,
    fields.RATE_FIELDS,
    rates.read_rates,
    rates.parse_rate,
    RatesLoaded,
    plan_rates,
    listings.visible_rates,
)
OWNERS = SheetKind(
    "cost-centres",
    "row",
    owners.LAYOUT,
    fields.OWNER_FIELDS,
    owners.read_owners,
    owners.parse_assignment,
    OwnersLoaded,
    plan_owners,
    listings.visible_owners,
)
ACCOUNTS = SheetKind(
    "accounts",
    "row",
    accounts.LAYOUT,
    fields.ACCOUNT_FIELDS,
    accounts.read_accounts,
    accounts.parse_account_owner,
    AccountsLoaded,
    plan_accounts,
    listings.visible_accounts,
)
BUDGETS = SheetKind(
    "budgets",
    "budget",
    budgets.LAYOUT,
    fields.BUDGET_FIELDS,
    budgets.read_budgets,
    budgets.parse_budget,
    BudgetsLoaded,
    plan_budgets,
    listings.visible_budgets,
)
