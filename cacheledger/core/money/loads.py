"""The rows that remain after a series of loads of rates, cost centres, budgets or accounts."""

from collections.abc import Hashable, Iterable
from typing import Any, Protocol, TypeVar


class KeyedRow(Protocol):
    @property
    def key(self) -> Hashable: ...


KeyedT = TypeVar("KeyedT", bound=KeyedRow)


def remaining_rows(loads: Iterable[tuple[Iterable[KeyedT], Iterable[KeyedT]]]) -> dict[Any, KeyedT]:
    """Takes each load's rows and removed rows, oldest first. A row replaces the one with the same key."""
    remaining: dict[Any, KeyedT] = {}
    for rows, removed in loads:
        for row in removed:
            remaining.pop(row.key, None)
        remaining |= {row.key: row for row in rows}
    return remaining
