"""Compares spend with a budget, and builds the rows of the budget report."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from decimal import Decimal
from functools import cache
from typing import Any

from msgspec.structs import asdict

from cacheledger.core.currencies import EXACT, round_money
from cacheledger.core.money.budgets import TOKENS, Budget, BudgetPeriod, BudgetTarget, period_bounds
from cacheledger.core.money.pricing import Cost
from cacheledger.core.policy.model import EntityPolicy, Policy, ProjectPolicy
from cacheledger.core.times import DAY_MS, HOUR_MS, Period, parse_time_zone, to_ms
from ledger.analytics.costing.cost import Spend, total_cost

BUDGET_STATES = {
    "over": "Over budget",
    "near": "Past a threshold",
    "partly_priced": "Not fully priced",
    "shared": "Only your part is shown",
    "within": "Within budget",
    "no_budget": "No budget",
}
"""The label of each state, most urgent first."""
PACE_DAYS = 7


@dataclass(frozen=True)
class BudgetWindow:
    """One calendar period of a budget, divided into days."""

    calendar: BudgetPeriod
    zone: str
    first: date
    midnights: Sequence[int]
    """The start of each day, then the end of the last."""

    @property
    def period(self) -> Period:
        return Period(self.midnights[0], self.midnights[-1])

    @property
    def last(self) -> date:
        return self.first + timedelta(len(self.midnights) - 2)


@cache
def budget_window(day: date, calendar: BudgetPeriod, zone: str) -> BudgetWindow:
    first, following = period_bounds(day, calendar)
    days = (first + timedelta(n) for n in range((following - first).days + 1))
    return BudgetWindow(calendar, zone, first, [to_ms(each, parse_time_zone(zone)) for each in days])


def cut_window(window: BudgetWindow, last: date) -> BudgetWindow:
    """Leaves out the days after `last`."""
    return replace(window, midnights=window.midnights[: (last - window.first).days + 2])


def describe_target(target: BudgetTarget, policy: Policy) -> str:
    """Names a budget's traffic, using the policy's display names for entities and projects."""
    entity = policy.entities.get(target.entity or "", EntityPolicy())
    project = entity.projects.get(target.project or "", ProjectPolicy())
    known = {"entity": entity.name or target.entity, "project": project.name or target.project}
    labels = {"cost_centre": "cost centre", "population": "user group", "segment_type": "segment type"}
    words = (
        known.get(level) or f"{labels.get(level, level)} {name}" for level, name in target.levels().items()
    )
    return " / ".join(words) or "All traffic"


def budget_status(budget: Budget, window: BudgetWindow, spends: Sequence[Spend]) -> dict[str, Any]:
    """Returns a budget's row: its spend, remainder and state in this window."""
    row = _base_row(budget.target, window, spends) | {"budget": _round_in_unit(budget.amount, budget.unit)}
    row["unit"] = budget.unit
    exact = _spent_in_unit(spends, budget.unit)
    spent = _round_in_unit(exact, budget.unit)
    cost = total_cost(spends)
    others = {code: amount for code, amount in cost.amounts.items() if budget.unit not in (code, TOKENS)}
    reached = thresholds_passed(budget, spent)
    partly_priced = budget.unit != TOKENS and bool(others or cost.unpriced)
    if spent > budget.amount:
        state = "over"
    elif reached:
        state = "near"
    else:
        state = "partly_priced" if partly_priced else "within"
    row |= {
        "state": state,
        "threshold": reached[-1] / 100 if reached else None,
        "lower_bound": partly_priced,
        "kill_switch": budget.kill_switch,
        "other_currencies": ", ".join(f"{round_money(others[code], code)} {code}" for code in sorted(others)),
    }
    if partly_priced and budget.unit not in cost.amounts:
        return row  # Nothing was priced in this currency, which is not the same as nothing spent.
    used = float(exact / budget.amount) if budget.amount else None
    return row | {"spent": spent, "remaining": row["budget"] - spent, "used": used}


def own_part_status(budget: Budget, window: BudgetWindow, spends: Sequence[Spend]) -> dict[str, Any]:
    """Returns the row of a budget that also covers spend which the viewer may not see."""
    row = budget_status(budget, window, spends) | {"lower_bound": True, "remaining": None}
    return row if row["state"] in ("over", "near") else row | {"state": "shared"}


def thresholds_passed(budget: Budget, spent: Decimal | None) -> list[int]:
    """Returns the thresholds that this much spend has reached."""
    return [each for each in budget.thresholds if spent and spent * 100 >= budget.amount * each]


def forecast(budget: Budget, window: BudgetWindow, spends: Sequence[Spend], now: int) -> dict[str, Any]:
    """Estimates the period's total spend from the pace of today and the `PACE_DAYS` before it.

    Days before the first spend do not lower the pace. The result is empty outside the period, and with too
    little history: under a day, or under an hour for a daily budget.
    """
    if now not in window.period or not spends:
        return {}
    today = bisect_right(window.midnights, now) - 1
    first = bisect_right(window.midnights, min(each.since for each in spends)) - 1
    since = window.midnights[max(first, today - PACE_DAYS)]
    if now - since < (HOUR_MS if window.calendar == "day" else DAY_MS):
        return {}
    recent = _spent_in_unit([each for each in spends if since <= each.since <= now], budget.unit)
    spent = _spent_in_unit(spends, budget.unit)
    whole = spent + recent * (window.period.end - now) / (now - since)
    runs_out = None
    if spent <= budget.amount < whole:
        at = now + int((budget.amount - spent) * (now - since) / recent)
        runs_out = str(window.first + timedelta(bisect_right(window.midnights, at) - 1))
    whole = whole.to_integral_value() if budget.unit == TOKENS else round_money(whole, budget.unit)
    return {"estimated_total": whole, "estimated_run_out": runs_out}


def extra_cost_without_reuse(spends: Sequence[Spend]) -> Cost:
    """Estimates how much more the same requests would have cost with nothing reused or stored."""
    whole = Cost()
    for each in spends:
        whole.add(each.saved)
        stored = [(one.currency, one.amount) for one in each.charges if one.meter == "storage"]
        for code, amount in (*each.premium.amounts.items(), *stored):
            if code and amount:
                whole.add(Cost({code: EXACT.minus(amount)}))
    return whole


def unbudgeted_rows(
    target: BudgetTarget, window: BudgetWindow, spends: Sequence[Spend]
) -> Iterator[dict[str, Any]]:
    """Yields a row for each currency of spend that has no budget. Only the first row has the counts."""
    row = _base_row(target, window, spends) | {"state": "no_budget"}
    amounts = total_cost(spends).amounts
    if not amounts:
        yield row
    for code in sorted(amounts):
        yield row | {"spent": round_money(amounts[code], code), "unit": code}
        row |= {"requests": 0, "tokens": 0, "unpriced_tokens": 0}


def burn_down(
    budget: Budget, window: BudgetWindow, spends: Sequence[Spend], now: int
) -> Iterator[dict[str, Any]]:
    """Yields a row for each day. The running total is rounded, so the days add up to the period's figure."""
    days: list[list[Spend]] = [[] for _ in window.midnights[1:]]
    for each in spends:
        days[bisect_right(window.midnights, each.since) - 1].append(each)
    last = max([now, *(each.since for each in spends)])
    exact, before = Decimal(0), Decimal(0)
    for number, day in enumerate(days):
        if window.midnights[number] <= last:
            exact = EXACT.add(exact, _spent_in_unit(day, budget.unit))
            so_far = _round_in_unit(exact, budget.unit)
            figures = {"spent": so_far - before, "so_far": so_far, "remaining": budget.amount - so_far}
            yield {"day": str(window.first + timedelta(number)), **figures, "unit": budget.unit}
            before = so_far


def _base_row(target: BudgetTarget, window: BudgetWindow, spends: Sequence[Spend]) -> dict[str, Any]:
    unknown = ("budget", "spent", "remaining", "used", "unit", "threshold")
    return dict.fromkeys((*unknown, "estimated_total", "estimated_run_out", "estimated_reuse_off")) | {
        "lower_bound": False,
        "kill_switch": False,
        **asdict(target),
        "period": window.calendar,
        "first_day": str(window.first),
        "last_day": str(window.last),
        "time_zone": window.zone,
        "requests": sum(each.requests for each in spends),
        "tokens": sum(each.tokens for each in spends),
        "unpriced_tokens": sum(each.cost.unpriced_tokens for each in spends),
        "other_currencies": "",
    }


def _spent_in_unit(spends: Sequence[Spend], unit: str) -> Decimal:
    if unit == TOKENS:
        return Decimal(sum(each.tokens for each in spends))
    return total_cost(spends).amounts.get(unit, Decimal(0))


def _round_in_unit(amount: Decimal, unit: str) -> Decimal:
    return amount if unit == TOKENS else round_money(amount, unit)
