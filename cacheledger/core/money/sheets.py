"""What a load of budgets, rates or cost centres changes, and what it leaves as it was."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import Any, Generic, Protocol, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from cacheledger.core.money.budgets import Budget
from cacheledger.core.money.rates import Rate


class DatedRow(Protocol):
    """Rows of one series succeed each other, in the order of their starts."""

    @property
    def series(self) -> Hashable: ...

    @property
    def start(self) -> Any: ...


RowT = TypeVar("RowT", bound=DatedRow)


class BudgetSheet(Struct, frozen=True):
    budgets: tuple[Budget, ...]
    source: str
    omitted: frozenset[str]
    """The fields of `Budget` for which the sheet has no column."""


class RateSheet(Struct, frozen=True):
    rates: tuple[Rate, ...]
    source: str
    omitted: frozenset[str]
    """The meters for which the sheet has no column."""


class Timelines(Generic[RowT]):
    """The rows of each series. A row replaces an earlier one with the same start."""

    def __init__(self, rows: Iterable[RowT] = ()) -> None:
        self._rows: dict[Hashable, dict[Any, RowT]] = defaultdict(dict)
        for row in rows:
            self._rows[row.series][row.start] = row

    def apply(self, rows: Iterable[RowT]) -> list[tuple[RowT | None, RowT]]:
        """Adds the rows, and returns each new one with the row that it replaces or follows."""
        changes = []
        for row in sorted(rows, key=lambda each: each.start):
            if (before := self.latest(row.series, row.start)) != row:
                self._rows[row.series][row.start] = row
                changes.append((before, row))
        return changes

    def remove(self, rows: Iterable[RowT]) -> None:
        for row in rows:
            self._rows[row.series].pop(row.start, None)

    def latest(self, series: Hashable, at: Any) -> RowT | None:
        """Returns the last row of the series that starts at or before `at`."""
        rows = self._rows[series]
        started = [start for start in rows if start <= at]
        return rows[max(started)] if started else None

    def earliest(self, series: Hashable) -> RowT | None:
        rows = self._rows[series]
        return rows[min(rows)] if rows else None


def complete_budget(budget: Budget, omitted: frozenset[str], loaded: Timelines[Budget]) -> Budget:
    """Takes the omitted fields from the budget that this one replaces or follows, or else precedes."""
    before = loaded.latest(budget.series, budget.start)
    nearest = before or loaded.earliest(budget.series)
    if nearest is None:
        return budget
    if before is None or before.valid_until < budget.valid_from:
        omitted -= {"valid_until"}
    return replace(budget, **{field: getattr(nearest, field) for field in omitted})


def complete_rate(rate: Rate, omitted: frozenset[str], loaded: Timelines[Rate]) -> Rate:
    """Takes the omitted prices from the rate that this one replaces or follows, if in the same currency."""
    before = loaded.latest(rate.series, rate.start)
    if before is None or before.currency != rate.currency:
        return rate
    return replace(rate, **{meter: getattr(before, meter) for meter in omitted})
