"""Drill-down from a figure to its rows: the query that filters a page, and the menus that show it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import streamlit as st

from dashboards.components import markup, url
from dashboards.components.markup import tag
from dashboards.components.page_context import PageContext
from dashboards.components.previous_period import EarlierFigures, earlier_figures
from ledger.analytics.reader import Filters
from ledger.reports.catalogue import find_report
from ledger.reports.model import Column, Page, Table
from ledger.reports.row_filters import NO_VALUE

Row = Mapping[str, Any]
FilterMenu = tuple[str, Mapping[str, str]]
"""The menu's label, and the label of each value."""


def draw_filter_menus(path: str, menus: Mapping[str, FilterMenu]) -> dict[str, str]:
    """Returns the filters in the URL. It also lists them as text, because the menus are collapsed."""
    with st.container(gap="xsmall"):
        with st.expander("More filters"), st.container(horizontal=True, key="filters"):
            st.html("<style>.st-key-filters > .stElementContainer:has(input) { min-width: 19rem; }</style>")
            for key, (label, options) in menus.items():
                no_value = {NO_VALUE: "None or not known"} if url.value(key) == NO_VALUE else {}
                url.select(label, key, {"": "Any", **options, **no_value})
        chosen = {key: url.value(key) for key in menus if url.value(key)}
        if chosen:
            active = " · ".join(_describe_filter(menus[key], value) for key, value in chosen.items())
            everything = tag("a", "Show all", href=url.link(path))
            markup.show(tag("p", tag("strong", "Only "), f"{active}. ", everything))
    return chosen


def _describe_filter(menu: FilterMenu, value: str) -> str:
    label, options = menu
    return f"{label}: {'none or not known' if value == NO_VALUE else options.get(value, value)}"


def figures_before(
    context: PageContext, name: str, filters: Filters, arguments: Mapping[str, object]
) -> EarlierFigures:
    """A report's figures for the previous period, under the same filters."""
    paging = {"page": Page(1, 1)} if find_report(name).paged else {}
    return earlier_figures(
        context, filters, lambda then: context.report(name, filters=then, **paging, **arguments).figures
    )


def labels_for(codes: Iterable[str]) -> dict[str, str]:
    return {code: code.replace("_", " ").capitalize() for code in codes}


def query_for_row(row: Row, *keys: str) -> dict[str, str]:
    """The URL query that filters a page to the rows that match this one on `keys`."""
    return {key: row[key] or NO_VALUE for key in keys}


def with_text_column(table: Table, column: Column, text_of: Callable[[Row], str | None]) -> Table:
    """Returns the table with one more column, whose text is computed from each row."""
    rows = [{**row, column.key: text_of(row)} for row in table.rows]
    return replace(table, columns=(*table.columns, column), rows=rows)
