"""Draws any report's table, with units and time zone in its headers, sorting, paging and downloads."""

from collections.abc import Callable, Mapping, Sequence
from math import ceil
from typing import Any

import streamlit as st

from dashboards.components import markup, sorting, url
from dashboards.components.cells import cell_html
from dashboards.components.downloads import draw_table_downloads
from dashboards.components.markup import Html, tag
from dashboards.components.page_context import PageContext, PageLoader
from ledger.reports.model import NUMERIC_KINDS, Column, Page, Table

PAGE_ROWS = 15

ColumnLinks = Mapping[str, Callable[[Mapping[str, Any]], str | None]]


def requested_page(name: str) -> Page:
    """The page that the URL chooses for the table of this name."""
    return Page(url.number(name + url.PAGE_SUFFIX) or 1, PAGE_ROWS)


def draw_table(
    context: PageContext,
    table: Table,
    *,
    name: str | None = None,
    title: str | None = None,
    keys: Sequence[str] = (),
    ask: PageLoader | None = None,
    links: ColumnLinks | None = None,
) -> None:
    """`name` is unique on the page, and by default the table's key. `keys` chooses the columns to show.

    `links` maps a column to a function that gives a cell's URL. A row may also carry its own `links`.
    """
    name = name or table.key
    markup.heading(title or table.title, f"{name}-rows")
    total = len(table.rows) if table.total_rows is None else table.total_rows
    if not total:
        markup.remark(table.empty)
        return
    by_key = {column.key: column for column in table.columns}
    columns = [by_key[key] for key in keys] or [column for column in table.columns if not column.detail]
    page, rows = table.page or requested_page(name), table.rows
    whole = len(rows) >= total
    sortable = total > 1 and (whole or (ask is not None and total <= sorting.MAX_SORTED_ROWS))
    order = sorting.requested_order(name, columns) if sortable else None
    if order:
        if ask and not whole:
            rows = ask(context.reader, Page(1, sorting.MAX_SORTED_ROWS)).table(table.key).rows
        rows = sorting.sorted_rows(context, rows, order)
    if order or not table.page:
        rows = rows[page.offset : page.offset + page.size]
    headers = (
        _header(context, each, order, sorting.next_query(name, each, order) if sortable else None)
        for each in columns
    )
    head = tag("thead", tag("tr", *headers))
    body = (tag("tr", *(_cell(context, each, row, links or {}) for each in columns)) for row in rows)
    label = f"Total of {total:,} rows" if total > len(rows) else "Total"
    grid = tag(
        "table",
        head,
        tag("tbody", *body),
        *_foot(context, table, columns, label),
        aria_label=title or table.title,
    )
    with st.container(key=f"table-{name}", gap="xsmall"):
        markup.show(tag("div", grid, css="cl-scroll"))
        with st.container(horizontal=True, vertical_alignment="center", gap="medium"):
            draw_table_downloads(context, table, name)
            if ask and not whole and not sortable:
                st.caption(f"To sort, narrow it to {sorting.MAX_SORTED_ROWS:,} rows.", width="content")
            if total > len(rows):
                _draw_pager(name, page, len(rows), total)


def draw_csv_download(context: PageContext, table: Table, name: str, label: str = "") -> None:
    """The downloads of a table that is drawn as a chart. `label` says what they hold, if that is more."""
    with st.container(horizontal=True, vertical_alignment="center", gap="medium"):
        if label:
            st.caption(label, width="content")
        draw_table_downloads(context, table, name)


def _cell(context: PageContext, column: Column, row: Mapping[str, Any], links: ColumnLinks) -> Html:
    shown = cell_html(context, column.key, column.kind, row)
    href = links[column.key](row) if column.key in links else row.get("links", {}).get(column.key)
    return tag("td", context.anchor(shown, href) if href else shown, css=_alignment(column))


def _foot(context: PageContext, table: Table, columns: Sequence[Column], label: str) -> list[Html]:
    """The total rows, which cover every page of the table."""
    rows = [
        tag("tr", *(tag("td", text, css=_alignment(each)) for text, each in zip(cells, columns, strict=True)))
        for cells in table.total_cells(
            columns, lambda each, row: context.words(each.key, each.kind, row), label
        )
    ]
    return [tag("tfoot", *rows)] if rows else []


def _header(context: PageContext, column: Column, order: sorting.SortOrder | None, query: str | None) -> Html:
    label = column.label
    if column.kind == "time":
        label += f" ({context.zone.key})"
    elif column.kind == "tokens" and "token" not in label.lower():
        label += " (tokens)"
    text = tag("span", label, css="cl-defined", title=column.definition) if column.definition else label
    if query is not None:
        text = tag("button", text, type="button", data_query=query or "?")
    direction = (
        ("descending" if order.descending else "ascending") if order and order.column == column else None
    )
    return tag("th", text, css=_alignment(column), scope="col", aria_sort=direction)


def _alignment(column: Column) -> str:
    return "cl-number" if column.kind in NUMERIC_KINDS else ""


def _draw_pager(name: str, page: Page, shown: int, total: int) -> None:
    last = ceil(total / page.size)
    st.space("stretch")
    span = f"Rows {page.offset + 1:,} to {page.offset + shown:,}" if shown else "Past the last"
    st.caption(f"{span} of {total:,}", width="content")
    for label, number in (("Previous", min(page.number - 1, last)), ("Next", page.number + 1)):
        st.button(
            label,
            f"{label}-{name}",
            on_click=url.set_value,
            args=(name + url.PAGE_SUFFIX, str(number)),
            disabled=not 1 <= number <= last,
            type="tertiary",
        )
