"""Spend that was costed once, shared out among the budgets that it counts against."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from ledger.core.money.budgets import Budget, Target, in_force
from ledger.core.times import Period, time_zone, to_datetime
from ledger.costing.cost import Spend, spend
from ledger.costing.standing import (
    Window,
    window,
)
from ledger.reading.reader import Filters, Reader


class Spends:
    """Finds a target's spend without a pass over all of it for each budget."""

    def __init__(self, spends: Sequence[Spend]) -> None:
        self.all = spends
        self._groups: dict[tuple[str, ...], dict[tuple[str | None, ...], list[Spend]]] = {}

    def by(self, *levels: str) -> dict[tuple[str | None, ...], list[Spend]]:
        if levels not in self._groups:
            self._groups[levels] = defaultdict(list)
            for each in self.all:
                self._groups[levels][_names(each.levels, levels)].append(each)
        return self._groups[levels]

    def of(self, target: Target, span: Window) -> list[Spend]:
        wanted = target.levels()
        return within(self.by(*wanted).get(_names(wanted, wanted), []), span)


def present_periods(budgets: Sequence[Budget], now: int) -> Iterator[tuple[Budget, Window]]:
    """Each budget that holds today by its own clocks, with the period that today is in."""
    for zone in sorted({each.zone for each in budgets}):
        today = to_datetime(now, time_zone(zone)).date()
        for budget in in_force(budgets, today):
            if budget.zone == zone:
                yield budget, window(today, budget.period, zone)


def spends_for(reader: Reader, held: Sequence[tuple[Budget, Window]]) -> Spends:
    """Costs once all that one or more budgets count in their periods."""
    cuts = {at for _, span in held for at in (span.period.start, span.period.end)}
    levels = sorted({level for budget, _ in held for level in budget.target.levels()})
    return Spends(spend(reader, Filters(Period(min(cuts), max(cuts))), levels, cuts))


def _names(known: Mapping[str, str | None], levels: Iterable[str]) -> tuple[str | None, ...]:
    """Finance writes models and cost centres in any letter case."""
    return tuple(
        name.casefold() if (name := known[level]) and level in ("model", "cost_centre") else name
        for level in levels
    )


def within(spends: Sequence[Spend], span: Window) -> list[Spend]:
    period = span.period
    return [each for each in spends if each.since in period]
