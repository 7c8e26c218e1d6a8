"""Spend that was costed once, shared out among the budgets that it counts against."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from cacheledger.core.money.budgets import Budget, BudgetTarget, budgets_in_force
from cacheledger.core.times import Period, parse_time_zone, to_datetime
from ledger.analytics.costing.budget_status import BudgetWindow, budget_window
from ledger.analytics.costing.cost import Spend, compute_spend
from ledger.analytics.reader import Filters, LedgerReader


class SpendIndex:
    """Finds a target's spend without a pass over all of it for each budget."""

    def __init__(self, spends: Sequence[Spend]) -> None:
        self.all = spends
        self._groups: dict[tuple[str, ...], dict[tuple[str | None, ...], list[Spend]]] = {}

    def by(self, *levels: str) -> dict[tuple[str | None, ...], list[Spend]]:
        if levels not in self._groups:
            self._groups[levels] = defaultdict(list)
            for each in self.all:
                self._groups[levels][_group_key(each.levels, levels)].append(each)
        return self._groups[levels]

    def of(self, target: BudgetTarget, span: BudgetWindow) -> list[Spend]:
        wanted = target.levels()
        return spend_in_window(self.by(*wanted).get(_group_key(wanted, wanted), []), span)


def current_windows(budgets: Sequence[Budget], now: int) -> Iterator[tuple[Budget, BudgetWindow]]:
    """Each budget that holds today by its own clocks, with the period that today is in."""
    for zone in sorted({each.zone for each in budgets}):
        today = to_datetime(now, parse_time_zone(zone)).date()
        for budget in budgets_in_force(budgets, today):
            if budget.zone == zone:
                yield budget, budget_window(today, budget.period, zone)


def spend_for_budgets(reader: LedgerReader, held: Sequence[tuple[Budget, BudgetWindow]]) -> SpendIndex:
    """Costs once all that one or more budgets count in their periods."""
    cuts = {at for _, span in held for at in (span.period.start, span.period.end)}
    levels = sorted({level for budget, _ in held for level in budget.target.levels()})
    return SpendIndex(compute_spend(reader, Filters(Period(min(cuts), max(cuts))), levels, cuts))


def _group_key(known: Mapping[str, str | None], levels: Iterable[str]) -> tuple[str | None, ...]:
    """Finance writes models and cost centres in any letter case."""
    return tuple(
        name.casefold() if (name := known[level]) and level in ("model", "cost_centre") else name
        for level in levels
    )


def spend_in_window(spends: Sequence[Spend], span: BudgetWindow) -> list[Spend]:
    period = span.period
    return [each for each in spends if each.since in period]
