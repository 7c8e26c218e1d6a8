"""How some spend stands against a budget, or with none: the rows of the budget report."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal
from functools import cache
from typing import Any

from ledger.core.money.budgets import TOKENS, Budget, Calendar, Target, days_around
from ledger.core.money.currencies import EXACT, rounded
from ledger.core.policy.model import Entity, Policy, Project
from ledger.core.times import Period, time_zone, to_ms
from ledger.reports.finance.cost import Spend, total

STATES = {
    "over": "Over budget",
    "near": "Past a threshold",
    "partly_priced": "Not fully priced",
    "not_measured": "Not measured",
    "within": "Within budget",
    "no_budget": "No budget",
}
"""In the order that they call for attention."""


@dataclass(frozen=True)
class Window:
    """One calendar period, day by day."""

    calendar: Calendar
    zone: str
    first: date
    midnights: Sequence[int]
    """The start of each day, then the end of the last."""

    @property
    def period(self) -> Period:
        return Period(self.midnights[0], self.midnights[-1])


@cache
def window(day: date, calendar: Calendar, zone: str) -> Window:
    first, following = days_around(day, calendar)
    days = (first + timedelta(n) for n in range((following - first).days + 1))
    return Window(calendar, zone, first, [to_ms(each, time_zone(zone)) for each in days])


def describe(target: Target, policy: Policy) -> str:
    """In the policy's names for entities and projects."""
    entity = policy.entities.get(target.entity or "", Entity())
    project = entity.projects.get(target.project or "", Project())
    known = {"entity": entity.name or target.entity, "project": project.name or target.project}
    words = (
        known.get(level) or f"{level.replace('_', ' ')} {name}" for level, name in target.levels().items()
    )
    return " / ".join(words) or "All traffic"


def against(budget: Budget, span: Window, spends: Sequence[Spend] | None) -> dict[str, Any]:
    """`spends` is None for a level that requests cannot be told apart by."""
    row = _row(budget.target, span, spends or ()) | {"budget": _shown(budget.amount, budget.unit)}
    row["unit"] = budget.unit
    if spends is None:
        return row | {"state": "not_measured", "requests": None, "tokens": None, "unpriced_tokens": None}
    exact = _amount(spends, budget.unit)
    spent = _shown(exact, budget.unit)
    cost = total(spends)
    others = {code: amount for code, amount in cost.amounts.items() if budget.unit not in (code, TOKENS)}
    passed = [each for each in budget.thresholds if spent and spent * 100 >= budget.amount * each]
    partial = budget.unit != TOKENS and bool(others or cost.unpriced)
    state = "near" if passed else "partly_priced" if partial else "within"
    row |= {
        "state": "over" if spent > budget.amount else state,
        "threshold": passed[-1] / 100 if passed else None,
        "other_currencies": ", ".join(f"{rounded(others[code], code)} {code}" for code in sorted(others)),
    }
    if partial and budget.unit not in cost.amounts:
        return row  # Nothing was priced in this currency, which is not the same as nothing spent.
    used = float(exact / budget.amount) if budget.amount else None
    return row | {"spent": spent, "remaining": row["budget"] - spent, "used": used}


def unbudgeted(target: Target, span: Window, spends: Sequence[Spend]) -> Iterator[dict[str, Any]]:
    """One row for each currency, the first of which has the counts."""
    row = _row(target, span, spends) | {"state": "no_budget"}
    amounts = total(spends).amounts
    if not amounts:
        yield row
    for code in sorted(amounts):
        yield row | {"spent": rounded(amounts[code], code), "unit": code}
        row |= {"requests": 0, "tokens": 0, "unpriced_tokens": 0}


def burn_down(budget: Budget, span: Window, spends: Sequence[Spend], now: int) -> Iterator[dict[str, Any]]:
    """The running total is what is rounded, so that the days add up to the period's figure."""
    days: list[list[Spend]] = [[] for _ in span.midnights[1:]]
    for each in spends:
        days[bisect_right(span.midnights, each.since) - 1].append(each)
    last = max([now, *(each.since for each in spends)])
    exact, before = Decimal(0), Decimal(0)
    for number, day in enumerate(days):
        if span.midnights[number] <= last:
            exact = EXACT.add(exact, _amount(day, budget.unit))
            so_far = _shown(exact, budget.unit)
            figures = {"spent": so_far - before, "so_far": so_far, "remaining": budget.amount - so_far}
            yield {"day": str(span.first + timedelta(number)), **figures, "unit": budget.unit}
            before = so_far


def _row(target: Target, span: Window, spends: Sequence[Spend]) -> dict[str, Any]:
    return dict.fromkeys(("budget", "spent", "remaining", "used", "unit", "threshold")) | {
        "entity": target.entity,
        "project": target.project,
        "period": span.calendar,
        "first_day": str(span.first),
        "last_day": str(span.first + timedelta(len(span.midnights) - 2)),
        "time_zone": span.zone,
        "requests": sum(each.requests for each in spends),
        "tokens": sum(each.tokens for each in spends),
        "unpriced_tokens": sum(each.cost.unpriced_tokens for each in spends),
        "other_currencies": "",
    }


def _amount(spends: Sequence[Spend], unit: str) -> Decimal:
    if unit == TOKENS:
        return Decimal(sum(each.tokens for each in spends))
    return total(spends).amounts.get(unit, Decimal(0))


def _shown(amount: Decimal, unit: str) -> Decimal:
    return amount if unit == TOKENS else rounded(amount, unit)
