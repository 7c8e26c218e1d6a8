"""A sheet of budgets: one row for each limit."""

import re
from datetime import date
from functools import partial
from pathlib import Path

from ingest.sheets import cells
from ingest.sheets.reader import Layout, Row, read_sheet
from ledger.core.errors import BadInput
from ledger.core.events import SegmentType
from ledger.core.money.budgets import SWITCHABLE, TOKENS, Budget, BudgetsLoaded, Calendar, Target
from ledger.core.money.currencies import PLACES, currency, rounded
from ledger.core.scopes import Scope

LAYOUT = Layout(
    {
        "entity": ["legal entity"],
        "cost_centre": ["cost center"],
        "project": [],
        "agent": [],
        "population": ["user population"],
        "model": [],
        "segment_type": [],
        "scope": [],
        "amount": ["budget", "limit"],
        "currency": ["unit", "ccy"],
        "period": [],
        "time zone": ["zone"],
        "thresholds": ["threshold"],
        "kill switch": ["trips"],
        "from": ["valid from", "effective", "effective from", "start", "start date"],
        "until": ["valid until", "valid to", "to", "end", "end date"],
    },
    required=["amount", "currency"],
    numbers=["amount"],
    dates=["from", "until"],
    totals=["amount"],
    label="name",
)
_read_period = cells.one_of(
    Calendar, daily="day", weekly="week", monthly="month", quarterly="quarter", yearly="year", annual="year"
)


def read_budgets(path: Path) -> BudgetsLoaded:
    return BudgetsLoaded(read_sheet(path, LAYOUT, _budget, lambda budget: budget.key), path.name)


def _budget(row: Row) -> Budget:
    named = ("entity", "cost_centre", "project", "agent", "population", "model")
    target = Target(
        **{level: row.optional(level, cells.name) for level in named},
        segment_type=row.optional("segment_type", cells.one_of(SegmentType)),
        scope=row.optional("scope", cells.one_of(Scope)),
    )
    if not target.entity and (target.project or target.agent or target.population):
        raise BadInput("entity is empty, and two entities may use the same name for a project or an agent")
    unit = row.required("currency", _unit)
    amount = row.required("amount", partial(row.notation.amount, unit=unit))
    if amount != (int(amount) if unit == TOKENS else rounded(amount, unit)):
        raise BadInput(f"amount: {amount} has more than the {PLACES.get(unit, 0)} decimal places of {unit}")
    budget = Budget(
        target=target,
        amount=amount,
        unit=unit,
        period=row.optional("period", _read_period) or "month",
        zone=row.optional("time zone", cells.zone) or "UTC",
        thresholds=row.optional("thresholds", _thresholds) or (80, 100),
        valid_from=row.optional("from", row.notation.day) or date.min,
        valid_until=row.optional("until", row.notation.last_day) or date.max,
        kill_switch=row.optional("kill switch", _yes_or_no) or False,
    )
    if budget.kill_switch and (others := target.levels().keys() - {*SWITCHABLE}):
        raise BadInput(
            "kill switch: it can be set by entity, project, model and segment type, "
            f"and not by {min(others).replace('_', ' ')}; leave it empty to get alerts alone"
        )
    if budget.valid_until < budget.valid_from:
        raise BadInput("it ends before it begins")
    return budget


def _unit(cell: cells.Cell) -> str:
    return TOKENS if str(cell).casefold() in ("token", TOKENS) else currency(str(cell))


def _yes_or_no(cell: cells.Cell) -> bool:
    word = str(cell).strip().casefold()
    if word not in ("yes", "y", "true", "1", "no", "n", "false", "0"):
        raise BadInput(f"{str(cell)!r} is neither yes nor no")
    return word in ("yes", "y", "true", "1")


def _thresholds(cell: cells.Cell) -> tuple[int, ...]:
    words = re.findall(r"[^\s%,;/|]+", re.sub(r"[.,]0+\b", "", cells.name(cell)))
    if not words or not all(re.fullmatch(r"[1-9][0-9]{0,2}", word) for word in words):
        raise BadInput(f"{str(cell)!r} is not a list of whole percentages, such as 80% 100%")
    return tuple(sorted(set(map(int, words))))
