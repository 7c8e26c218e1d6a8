"""Spend that was costed once, shared out among the budgets that it counts against."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from ledger.core.money.budgets import Target
from ledger.costing.cost import Spend
from ledger.costing.standing import (
    Window,
)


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


def _names(known: Mapping[str, str | None], levels: Iterable[str]) -> tuple[str | None, ...]:
    """Finance writes models and cost centres in any letter case."""
    return tuple(
        name.casefold() if (name := known[level]) and level in ("model", "cost_centre") else name
        for level in levels
    )


def within(spends: Sequence[Spend], span: Window) -> list[Spend]:
    period = span.period
    return [each for each in spends if each.since in period]
