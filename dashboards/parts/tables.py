"""Draws any report's table: labels with units and zone, a page of rows at a time, and a download."""

from collections.abc import Callable, Sequence

import streamlit as st

from dashboards.parts import markup, url
from dashboards.parts.cells import cell
from dashboards.parts.markup import Html, tag
from dashboards.parts.visit import Visit
from ledger.reports.export import to_csv
from ledger.reports.reader import Reader
from ledger.reports.shape import LARGEST_PAGE_ROWS, Column, Page, Report, Table

ROWS = 15
_NUMBERS = ("count", "tokens", "bytes", "share", "money", "duration")

Ask = Callable[[Reader, Page], Report]
"""Asks for a report again, so that a download can hold more than the page on show."""


def page_of(name: str) -> Page:
    """The page that the URL chooses for the table of this name."""
    return Page(url.number(name + url.PAGE) or 1, ROWS)


def draw_table(
    visit: Visit,
    table: Table,
    *,
    name: str | None = None,
    title: str | None = None,
    keys: Sequence[str] = (),
    ask: Ask | None = None,
) -> None:
    """`name` is unique on the page, and by default the table's key. `keys` chooses the columns on show."""
    name = name or table.key
    markup.heading(title or table.title)
    total = len(table.rows) if table.total_rows is None else table.total_rows
    if not total:
        markup.remark(table.empty)
        return
    page = table.page or page_of(name)
    rows = table.rows if table.page else table.rows[page.skipped : page.skipped + page.size]
    by_key = {column.key: column for column in table.columns}
    columns = [by_key[key] for key in keys] or [column for column in table.columns if not column.detail]
    head = tag("thead", tag("tr", *(_header(visit, column) for column in columns)))
    body = (
        tag("tr", *(tag("td", cell(visit, each.key, each.kind, row), css=_side(each)) for each in columns))
        for row in rows
    )
    grid = tag("table", head, tag("tbody", *body), aria_label=title or table.title)
    with st.container(key=f"table-{name}", gap="xsmall"):
        markup.show(tag("div", grid, css="cl-scroll"))
        with st.container(horizontal=True, vertical_alignment="center", gap="medium"):
            download(visit, table, name, ask)
            if total > len(rows):
                _pager(name, page, len(rows), total)


def download(
    visit: Visit, table: Table, name: str, ask: Ask | None = None, label: str = "Download CSV"
) -> None:
    """Every column and row, made only on the click, and under the same viewer's limit."""
    ledger, viewer = visit.reader.ledger, visit.reader.viewer

    def content() -> bytes:
        if not (ask and table.page):
            return to_csv(table).encode("utf-8-sig")
        with Reader(ledger, viewer, wait=False) as reader:
            return to_csv(ask(reader, Page(1, LARGEST_PAGE_ROWS)).table(table.key)).encode("utf-8-sig")

    if (table.total_rows or 0) > LARGEST_PAGE_ROWS:
        label += f" (the first {LARGEST_PAGE_ROWS:,} rows)"
    file = f"cacheledger-{name}.csv"
    st.download_button(
        label,
        content,
        file,
        "text/csv",
        f"download-{name}",
        on_click="ignore",
        type="tertiary",
        icon=":material/download:",
    )


def _header(visit: Visit, column: Column) -> Html:
    label = column.label
    if column.kind == "time":
        label += f" ({visit.zone.key})"
    elif column.kind == "tokens" and "token" not in label.lower():
        label += " (tokens)"
    text = tag("span", label, css="cl-defined", title=column.definition) if column.definition else label
    return tag("th", text, css=_side(column), scope="col")


def _side(column: Column) -> str:
    return "cl-number" if column.kind in _NUMBERS else ""


def _pager(name: str, page: Page, shown: int, total: int) -> None:
    last = -(-total // page.size)
    st.space("stretch")
    span = f"Rows {page.skipped + 1:,} to {page.skipped + shown:,}" if shown else "Past the last"
    st.caption(f"{span} of {total:,}", width="content")
    for label, number in (("Previous", min(page.number - 1, last)), ("Next", page.number + 1)):
        st.button(
            label,
            f"{label}-{name}",
            on_click=url.put,
            args=(name + url.PAGE, str(number)),
            disabled=not 1 <= number <= last,
            type="tertiary",
        )
