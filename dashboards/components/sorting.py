"""A table's order, which the URL holds as a column's key, with a minus sign for the largest first."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from dashboards.components import url
from dashboards.components.page_context import PageContext
from ledger.reports.model import Column

MAX_SORTED_ROWS = 10_000
"""A table that is read a page at a time is read whole to be sorted, so a longer one keeps its own order."""
_SORT_SUFFIX = "_sort"


class SortOrder(NamedTuple):
    column: Column
    descending: bool


def requested_order(name: str, columns: Sequence[Column]) -> SortOrder | None:
    chosen = url.value(name + _SORT_SUFFIX)
    found = (
        SortOrder(each, chosen.startswith("-")) for each in columns if each.key == chosen.removeprefix("-")
    )
    return next(found, None)


def next_query(name: str, column: Column, order: SortOrder | None) -> str:
    """What a click on the header leads to: one way, then the other, then the report's own order."""
    first = column.kind not in ("text", "id")
    if order is None or order.column != column:
        chosen = "-" * first + column.key
    else:
        chosen = "-" * (not first) + column.key if order.descending == first else ""
    return url.query_with({name + _SORT_SUFFIX: chosen, name + url.PAGE_SUFFIX: ""})


def sorted_rows(
    visit: PageContext, rows: Sequence[Mapping[str, Any]], order: SortOrder
) -> list[Mapping[str, Any]]:
    """Numbers by size, and words as they are shown. What is not known comes last either way."""
    key, kind = order.column.key, order.column.kind

    def rank(row: Mapping[str, Any]) -> tuple[int | float | Decimal, str]:
        if isinstance(row[key], int | float | Decimal):
            return row[key], ""
        return 0, visit.words(key, kind, row).casefold()

    known = sorted((row for row in rows if row[key] is not None), key=rank, reverse=order.descending)
    return known + [row for row in rows if row[key] is None]
