"""The part of the spend report for a closed month: the closed figure, the later corrections and their sum."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from typing import Any

from cacheledger.core.currencies import EXACT, round_money
from ledger.analytics.reader import Filters, LedgerReader
from ledger.reports.finance.books import BookedMonth
from ledger.reports.finance.spend_filter import SpendFilter, matches_spend_filter
from ledger.reports.finance.spend_levels import level_label
from ledger.reports.finance.spend_rows import CURRENCY
from ledger.reports.model import Column, Figure, Table
from ledger.reports.total_rows import totals_by_currency
from ledger.services.closing.line_items import PAYER_LEVELS

Row = Mapping[str, Any]

_LINE_LEVELS = (*PAYER_LEVELS, "model")
_HEADLINE = (
    Column("closed_cost", "Closed", "money", "The month's own traffic on its statement. It never changes."),
    Column(
        "later_corrections",
        "Later corrections",
        "money",
        "What has changed since the close, whether on a later statement or waiting for the next close.",
    ),
    Column("corrected_cost", "Closed plus corrections", "money"),
)
_PARTS = (
    Column("pending_corrections", "Not yet booked", "money", "The corrections that await the next close."),
    Column(
        "shared_prefixes",
        "Of which shared text",
        "money",
        "What statements moved between payers for shared prefixes. Cost always charges whoever cached them.",
    ),
)
_MONEY = (*_HEADLINE, *_PARTS)


def closed_month_parts(
    reader: LedgerReader,
    filters: Filters,
    booked: BookedMonth,
    levels: Sequence[str],
    within: SpendFilter,
    name_of: Callable[[Row], str],
) -> tuple[list[Figure], list[Table], list[str]]:
    """Returns figures, tables and notes. Where a statement lacks the split, the table is by entity."""
    if other := sorted(within.keys() - _LINE_LEVELS):
        words = level_label(other[0])
        return [], [], [f"{booked.month} is closed, but its statement has no figure for one {words}."]
    levels = levels if set(levels) <= set(_LINE_LEVELS) else ["entity"]
    rows: list[dict[str, Any]] = []
    for (code, nobody, *names), sums in _sums(reader, filters, booked, levels, within).items():
        named = dict(zip(levels, names, strict=True))
        amounts = {each.key: round_money(sums[each.key], code) for each in _MONEY}
        rows.append(named | amounts | {"name": _row_name(nobody, named, name_of), "currency": code})
    rows.sort(key=lambda row: (row["currency"], -row["corrected_cost"], row["name"]))
    totals = totals_by_currency(rows, _MONEY)
    columns = (
        Column("name", "For"),
        *_HEADLINE,
        *(each._replace(detail=not any(row[each.key] for row in rows)) for each in _PARTS),
        CURRENCY,
        *(Column(level, level.replace("_", " ").capitalize(), detail=True) for level in levels),
    )
    one = totals[0] if len(totals) == 1 else {}
    figures = [
        Figure(c.key, c.label, one.get(c.key), "money", c.definition, one.get("currency"), detail=not one)
        for c in _HEADLINE
    ]
    title = f"{booked.month} as closed, and since"
    table = Table("closed", title, columns, rows, "Nothing was charged.", totals=totals)
    return figures, [table], [f"{booked.month} is closed. Cost includes what has changed since."]


def _row_name(nobody: str | None, named: Row, name_of: Callable[[Row], str]) -> str:
    """`nobody` names the payer of a line that has no entity."""
    if nobody is None:
        return name_of(named)
    return f"{nobody} / {named['model']}" if "model" in named else nobody


def _sums(
    reader: LedgerReader, filters: Filters, booked: BookedMonth, levels: Sequence[str], within: SpendFilter
) -> dict[tuple[Any, ...], dict[str, Decimal]]:
    found: dict[tuple[Any, ...], dict[str, Decimal]] = defaultdict(lambda: defaultdict(Decimal))
    limit = reader.viewer.entities
    for lines, keys in (
        (booked.closed, ["closed_cost"]),
        (booked.corrections, ["later_corrections"]),
        (booked.pending, ["later_corrections", "pending_corrections"]),
    ):
        for line in lines:
            item = line.item
            names = {level: getattr(item, level) for level in _LINE_LEVELS}
            hidden = limit is not None and item.entity not in limit
            chosen = not filters.entities or item.entity in filters.entities
            if hidden or not chosen or line.amount is None or not matches_spend_filter(names, within):
                continue
            nobody = None
            if item.entity is None and not set(levels).isdisjoint(PAYER_LEVELS):
                nobody = "Central pool" if item.central else "No owner"
            sums = found[item.currency, nobody, *(names[level] for level in levels)]
            for key in (*keys, "corrected_cost", *(["shared_prefixes"] if item.shared else [])):
                sums[key] = EXACT.add(sums[key], line.amount)
    return found
