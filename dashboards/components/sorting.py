"""Sorts a table. The URL holds the column's key, with a minus sign for descending order."""

from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from dashboards.components import url
from dashboards.components.page_context import PageContext
from ledger.analytics.severity import SEVERITIES
from ledger.reports.model import Column

MAX_SORTED_ROWS = 10_000
"""Sorting a paged table means reading all of it, so a table longer than this cannot be sorted."""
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
    """The query that a click on a header leads to: one direction, the other, then the report's own order."""
    directions = [column.key, f"-{column.key}"]
    descending_first = column.kind not in ("text", "id")
    first, second = reversed(directions) if descending_first else directions
    if order is None or order.column != column:
        chosen = first
    else:
        chosen = second if order.descending == descending_first else ""
    return url.query_with({name + _SORT_SUFFIX: chosen, name + url.PAGE_SUFFIX: ""})


def sorted_rows(
    context: PageContext, rows: Sequence[Mapping[str, Any]], order: SortOrder
) -> list[Mapping[str, Any]]:
    """Sorts numbers by value and text as it is displayed. Unknown values come last in both directions."""
    key, kind = order.column.key, order.column.kind

    def rank(row: Mapping[str, Any]) -> tuple[int | float | Decimal, str]:
        if isinstance(row[key], int | float | Decimal):
            return row[key], ""
        if key == "severity":
            return SEVERITIES.index(row[key]), ""
        return 0, context.words(key, kind, row).casefold()

    known = sorted((row for row in rows if row[key] is not None), key=rank, reverse=order.descending)
    return known + [row for row in rows if row[key] is None]
