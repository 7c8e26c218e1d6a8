"""Sentences about loaded rows that probably do not do what their author meant."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import date
from typing import get_args

from cacheledger.core.events import Tier
from cacheledger.core.money.bills import near_miss_warnings
from cacheledger.core.money.budgets import (
    Budget,
    budgets_in_force,
    names_missing_from_policy,
    period_bounds,
)
from cacheledger.core.money.owners import CostCentreAssignment, CostCentreMap
from cacheledger.core.money.rates import Rate
from cacheledger.core.money.sheets import Timelines
from cacheledger.core.policy.model import Policy
from cacheledger.core.times import format_start, parse_time_zone, to_datetime
from ledger.access import EVERYONE
from ledger.analytics.costing.budget_status import describe_target
from ledger.analytics.projections.rollups.sums import roll_up_sql
from ledger.analytics.reader import LedgerReader
from ledger.ledger import Ledger
from ledger.services.closing.model import MonthClosed

_KNOWN_TIERS = {*get_args(Tier), "5m", "30m", "1h", "12h", "batch", "flex", "priority"}
"""Cache tiers, lifetimes of a provider's cache writes, and providers' service tiers."""
_OVERRIDDEN = "The {} has no effect now, because the one from {} applies. Give it a later 'from'."


def unknown_tiers(rates: Iterable[Rate]) -> Iterator[str]:
    tiers = {rate.tier for rate in rates if rate.tier}
    if unknown := sorted(tier for tier in tiers if not _KNOWN_TIERS.issuperset(tier.split())):
        yield f"No engine has the tier {', '.join(unknown)}; check the spelling."


def unknown_payers(policy: Policy, payers: Iterable[tuple[str | None, str | None]]) -> Iterator[str]:
    if unknown := names_missing_from_policy(policy, payers):
        yield f"The policy does not name {', '.join(unknown)}; check the spelling."


def unmapped_cost_centres(budgets: Iterable[Budget], owners: CostCentreMap) -> Iterator[str]:
    mapped = {row.cost_centre.casefold() for row in owners.owners}
    named = {budget.target.cost_centre for budget in budgets if budget.target.cost_centre}
    if unmapped := sorted(centre for centre in named if centre.casefold() not in mapped):
        yield f"No traffic is mapped to the cost centre {', '.join(unmapped)}; check the cost centres."


def similar_models(ledger: Ledger, rates: Sequence[Rate], earlier: Iterable[Rate]) -> Iterator[str]:
    """Names each model in the traffic that has no rate, where one of `rates` has almost its name."""
    if not ledger.boots():
        return
    with LedgerReader(ledger, EVERYONE, wait=False) as reader:
        rows = reader.rows(f"SELECT DISTINCT model FROM {roll_up_sql('traffic')} ORDER BY model")
    rated = {rate.model.casefold() for rate in (*rates, *earlier)}
    unrated = (row["model"] for row in rows if row["model"] and row["model"].casefold() not in rated)
    yield from near_miss_warnings((rate.model for rate in rates), unrated)


def overridden_rates(rates: Sequence[Rate], loaded: Timelines[Rate], now: int) -> Iterator[str]:
    """A sheet that also holds the row in force is a history, and gets no warning. Likewise below."""
    starts = {rate.key for rate in rates}
    for rate in rates:
        applied = loaded.latest(rate.series, now)
        if applied and applied.start > rate.start and applied.key not in starts:
            yield _OVERRIDDEN.format(f"rate for {rate.name}", format_start(applied.effective))


def overridden_owners(
    rows: Sequence[CostCentreAssignment], loaded: Timelines[CostCentreAssignment], now: int
) -> Iterator[str]:
    starts = {row.key for row in rows}
    for row in rows:
        applied = loaded.latest(row.series, now)
        if applied and applied.start > row.start and applied.key not in starts:
            name = " / ".join(filter(None, row.series))
            yield _OVERRIDDEN.format(f"cost centre for {name}", format_start(applied.effective))


def overridden_budgets(
    budgets: Sequence[Budget], earlier: Sequence[Budget], policy: Policy, now: int
) -> Iterator[str]:
    starts = {budget.key for budget in budgets}
    kept = [budget for budget in earlier if budget.key not in starts]
    days = {each.zone: to_datetime(now, parse_time_zone(each.zone)).date() for each in budgets}
    in_force = {
        day: {each.series: each for each in budgets_in_force([*kept, *budgets], day)}
        for day in set(days.values())
    }
    for budget in budgets:
        today, name = days[budget.zone], describe_target(budget.target, policy)
        applied = in_force[today].get(budget.series)
        if applied and applied.start > budget.start and applied.key not in starts:
            yield _OVERRIDDEN.format(f"budget for {name}", applied.valid_from)


def ended_budgets(budgets: Iterable[Budget], policy: Policy, now: int) -> Iterator[str]:
    """For budgets whose end is not in their sheet."""
    for budget in budgets:
        today = to_datetime(now, parse_time_zone(budget.zone)).date()
        if budget.valid_until < period_bounds(today, budget.period)[0]:
            name = describe_target(budget.target, policy)
            yield (
                f"The budget for {name} has no effect now, because it ends on {budget.valid_until}. "
                "Give it an 'until', which may be empty."
            )


def corrected_months(
    changed: Iterable[Rate | CostCentreAssignment], closes: Sequence[MonthClosed]
) -> Iterator[str]:
    if closes and any(row.effective < closes[-1].coverage.period.end for row in changed):
        yield (
            f"This reaches back into the months closed up to {closes[-1].month}. They stay as they are, "
            "and the next statement corrects any difference."
        )


def closed_budgets(changed: Iterable[Budget], last_closed: str | None) -> Iterator[str]:
    if last_closed:
        following = period_bounds(date.fromisoformat(f"{last_closed}-01"), "month")[1]
        if any(budget.valid_from < following for budget in changed):
            yield f"The closed months, up to {last_closed}, keep the budgets that they had."
