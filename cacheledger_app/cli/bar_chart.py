"""A bar chart of a table, for a terminal."""

from collections.abc import Iterator, Sequence

from ledger.reports.export import format_value
from ledger.reports.model import Table

_WIDTH = 40


def bar_chart_lines(table: Table, labels: Sequence[str], measure: str) -> Iterator[str]:
    """A bar for each row, from zero to the largest value. A measure that is nowhere above zero has none."""
    [column] = (each for each in table.columns if each.key == measure)
    largest = max((row[measure] or 0 for row in table.rows), default=0)
    if not largest:
        return
    names = [", ".join(str(row[key]) for key in labels) for row in table.rows]
    yield column.label
    for name, row in zip(names, table.rows, strict=True):
        value = row[measure]
        bar = "#" * max(round(value / largest * _WIDTH), 1) if value else ""
        shown = "-" if value is None else format_value(value, column.kind)
        yield f"  {name:{max(map(len, names))}}  |{bar:{_WIDTH}}  {shown}"
    yield ""
