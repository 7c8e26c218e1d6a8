"""Parses a sheet of budgets, which has one row for each budget."""

import re
from datetime import date
from functools import partial
from pathlib import Path

from cacheledger.core.currencies import parse_currency
from cacheledger.core.errors import BadInput
from cacheledger.core.events import SegmentType
from cacheledger.core.money.budgets import (
    TOKENS,
    Budget,
    BudgetPeriod,
    BudgetTarget,
    validate_budget,
)
from cacheledger.core.money.sheets import BudgetSheet
from cacheledger.core.scopes import Scope
from ingest.importers.sheets import cells
from ingest.importers.sheets.reader import SheetLayout, SheetRow, read_sheet_and_columns

LAYOUT = SheetLayout(
    {
        "entity": ["legal entity"],
        "cost_centre": ["cost center"],
        "project": [],
        "agent": [],
        "population": ["user population", "user group"],
        "model": [],
        "segment_type": ["prompt part"],
        "scope": [],
        "amount": ["budget", "limit"],
        "currency": ["unit", "ccy"],
        "period": [],
        "time zone": ["zone"],
        "thresholds": ["threshold", "alert at"],
        "kill switch": ["trips", "pauses reuse"],
        "from": ["valid from", "effective", "effective from", "start", "start date"],
        "until": ["valid until", "valid to", "to", "end", "end date"],
    },
    required=["amount", "currency"],
    numbers=["amount"],
    dates=["from", "until"],
    totals=["amount"],
    label="name",
)
_OPTIONAL_FIELDS = {
    "time zone": "zone",
    "thresholds": "thresholds",
    "kill switch": "kill_switch",
    "until": "valid_until",
}
_parse_period = cells.choice_parser(
    BudgetPeriod,
    daily="day",
    weekly="week",
    monthly="month",
    quarterly="quarter",
    yearly="year",
    annual="year",
)


def read_budgets(path: Path) -> BudgetSheet:
    budgets, columns = read_sheet_and_columns(path, LAYOUT, parse_budget, lambda budget: budget.key)
    omitted = frozenset(field for column, field in _OPTIONAL_FIELDS.items() if column not in columns)
    return BudgetSheet(budgets, path.name, omitted)


def parse_budget(row: SheetRow) -> Budget:
    named = ("entity", "cost_centre", "project", "agent", "population", "model")
    target = BudgetTarget(
        **{level: row.optional(level, cells.parse_name) for level in named},
        segment_type=row.optional("segment_type", cells.choice_parser(SegmentType)),
        scope=row.optional("scope", cells.choice_parser(Scope)),
    )
    unit = row.required("currency", _parse_unit)
    amount = row.required("amount", partial(row.notation.amount, unit=unit))
    budget = Budget(
        target=target,
        amount=amount,
        unit=unit,
        period=row.optional("period", _parse_period) or "month",
        zone=row.optional("time zone", cells.parse_zone) or "UTC",
        thresholds=row.optional("thresholds", _parse_thresholds) or (80, 100),
        valid_from=row.optional("from", row.notation.day) or date.min,
        valid_until=row.optional("until", row.notation.last_day) or date.max,
        kill_switch=row.optional("kill switch", _parse_yes_no) or False,
    )
    validate_budget(budget)
    return budget


def _parse_unit(cell: cells.Cell) -> str:
    return TOKENS if str(cell).casefold() in ("token", TOKENS) else parse_currency(str(cell))


def _parse_yes_no(cell: cells.Cell) -> bool:
    word = str(cell).strip().casefold()
    if word not in ("yes", "y", "true", "1", "no", "n", "false", "0"):
        raise BadInput(f"{str(cell)!r} is neither yes nor no")
    return word in ("yes", "y", "true", "1")


def _parse_thresholds(cell: cells.Cell) -> tuple[int, ...]:
    words = re.findall(r"[^\s%,;/|]+", re.sub(r"[.,]0+\b", "", cells.parse_name(cell)))
    if not words or not all(re.fullmatch(r"[1-9][0-9]{0,2}", word) for word in words):
        raise BadInput(f"{str(cell)!r} is not a list of whole percentages, such as 80% 100%")
    return tuple(sorted(set(map(int, words))))
