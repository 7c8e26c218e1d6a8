"""Derives from the admin log what each load of a sheet changed, in words. It applies no viewer's limit."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from datetime import date
from typing import Any, Generic, NamedTuple, get_args

from cacheledger.core.currencies import format_exact, round_money
from cacheledger.core.money.budgets import TOKENS, Budget, BudgetsLoaded, BudgetTarget
from cacheledger.core.money.owners import CostCentreAssignment, CostCentreMap, OwnersLoaded
from cacheledger.core.money.rates import BillingMeter, Rate, RatesLoaded
from cacheledger.core.money.sheets import RowT, Timelines
from cacheledger.core.times import format_start
from ledger.analytics.costing.budget_status import describe_target
from ledger.analytics.reader import LedgerReader

_REMOVED = "removed"
_MAX_DESCRIBED = 3
"""How many of a load's changes the audit trail spells out."""


class SheetChange(NamedTuple, Generic[RowT]):
    entry: int
    at: int
    author: str
    source: str
    row: RowT
    name: str
    start: str | int | None
    """A budget's first day, or the instant at which another row takes effect. None means always."""
    before: str | None
    """None if nothing applied at the row's start."""
    after: str


def budget_changes(reader: LedgerReader) -> Iterator[SheetChange[Budget]]:
    """Oldest first, as are the others."""
    policy, loaded = reader.policies.at(reader.now).policy, Timelines[Budget]()
    for entry, at, author, load in reader.ledger.admin_actions(BudgetsLoaded):
        loaded.remove(load.removed)
        for budget in load.removed:
            name, amount = describe_target(budget.target, policy), _budget_terms(budget)["amount"]
            yield SheetChange(
                entry, at, author, load.source, budget, name, _first_day(budget), amount, _REMOVED
            )
        for old, budget in loaded.apply(load.budgets):
            if old and old.valid_until >= budget.valid_from:
                words = _difference(_budget_terms(old), _budget_terms(budget))
            else:
                plain = _budget_terms(Budget(target=budget.target, amount=budget.amount, unit=budget.unit))
                words = None, _difference(plain | {"amount": ""}, _budget_terms(budget))[1]
            name = describe_target(budget.target, policy)
            yield SheetChange(entry, at, author, load.source, budget, name, _first_day(budget), *words)


def rate_changes(reader: LedgerReader) -> Iterator[SheetChange[Rate]]:
    loaded = Timelines[Rate]()
    for entry, at, author, load in reader.ledger.admin_actions(RatesLoaded):
        loaded.remove(load.removed)
        changes: list[tuple[Rate, tuple[str | None, str]]]
        changes = [(rate, (_prices(rate), _REMOVED)) for rate in load.removed]
        changes += [
            (rate, _difference(_rate_terms(old), _rate_terms(rate)) if old else (None, _prices(rate)))
            for old, rate in loaded.apply(load.rates)
        ]
        for rate, words in changes:
            yield SheetChange(entry, at, author, load.source, rate, rate.name, rate.effective or None, *words)


def owner_changes(reader: LedgerReader) -> Iterator[SheetChange[CostCentreAssignment]]:
    policy, loaded = reader.policies.at(reader.now).policy, CostCentreMap()
    for entry, at, author, load in reader.ledger.admin_actions(OwnersLoaded):
        known = set(loaded.owners)
        for row in (*load.removed, *(each for each in load.owners if each not in known)):
            target = BudgetTarget(entity=row.entity, project=row.project, agent=row.agent)
            name, start = describe_target(target, policy), row.effective or None
            before = loaded.cost_centre(row.entity, row.project, row.agent, row.effective)
            after = _REMOVED if row in known else row.cost_centre
            yield SheetChange(entry, at, author, load.source, row, name, start, before, after)
        loaded = CostCentreMap([OwnersLoaded(tuple(loaded.owners), load.source), load])


CHANGES_BY_KIND: Mapping[str, Callable[[LedgerReader], Iterator[SheetChange[Any]]]] = {
    "budgets": budget_changes,
    "rates": rate_changes,
    "owners": owner_changes,
}


def describe_loads(reader: LedgerReader, kind: str) -> dict[int, str]:
    """Returns, by entry, the sentences that say what each load of this kind changed."""
    by_entry = defaultdict(list)
    for change in CHANGES_BY_KIND[kind](reader):
        by_entry[change.entry].append(change)
    described = {}
    for entry, changes in by_entry.items():
        sentences = [_sentence(change) for change in changes[:_MAX_DESCRIBED]]
        if others := len(changes[_MAX_DESCRIBED:]):
            sentences.append(f"It made {others:,} more changes.")
        described[entry] = " ".join(sentences)
    return described


def _sentence(change: SheetChange[Any]) -> str:
    start = format_start(change.start) if isinstance(change.start, int) else change.start
    name = f"{change.name}, starting {start}" if start else change.name
    if change.before is None:
        return f"{name}: set to {change.after}."
    if change.after == _REMOVED:
        return f"{name}: removed. It was {change.before}."
    return f"{name}: from {change.before} to {change.after}."


def _difference(old: Mapping[str, str], new: Mapping[str, str]) -> tuple[str | None, str]:
    """The terms that differ. A row that only starts a new date is described by its first term."""
    keys = [key for key in new if new[key] != old[key]] or list(new)[:1]
    return ", ".join(old[key] for key in keys), ", ".join(new[key] for key in keys)


def _first_day(budget: Budget) -> str | None:
    return None if budget.valid_from == date.min else str(budget.valid_from)


def _prices(rate: Rate) -> str:
    return _difference(_rate_terms(Rate(model=rate.model, currency=rate.currency)), _rate_terms(rate))[1]


def _budget_terms(budget: Budget) -> dict[str, str]:
    amount = budget.amount if budget.unit == TOKENS else round_money(budget.amount, budget.unit)
    return {
        "amount": f"{amount:,f} {budget.unit}",
        "zone": f"time zone {budget.zone}",
        "thresholds": f"thresholds {' '.join(f'{each}%' for each in budget.thresholds)}",
        "until": "no end" if budget.valid_until == date.max else f"until {budget.valid_until}",
        "kill_switch": "a pause of reuse" if budget.kill_switch else "no pause of reuse",
    }


def _rate_terms(rate: Rate) -> dict[str, str]:
    terms = {}
    for meter in get_args(BillingMeter):
        label, price = meter.replace("_", " "), getattr(rate, meter)
        terms[meter] = (
            f"no {label} price"
            if price is None
            else f"{label} {format_exact(price, rate.currency)} {rate.currency}"
        )
    return terms
