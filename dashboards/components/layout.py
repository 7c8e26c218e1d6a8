"""Layout and text helpers for pages: the summary line, a row of links, tabs, and date formats."""

from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any

import streamlit as st

from dashboards.components import markup, url
from dashboards.components.markup import tag
from dashboards.components.page_context import PageContext
from ledger.reports.model import Table

Row = Mapping[str, Any]


def draw_summary(*children: str) -> None:
    """Draws the page's main result, in a sentence or two."""
    markup.show(tag("p", *children, css="cl-lead"))


def draw_links(context: PageContext, links: Mapping[str, str]) -> None:
    """Draws a row of links by their labels, leaving out those to pages that the user may not open."""
    anchors = [tag("a", label, href=href) for label, href in links.items() if context.can_open(href)]
    markup.show(tag("p", *[part for anchor in anchors for part in (" · ", anchor)][1:]))


def draw_tabs(label: str, name: str, options: Mapping[str, str]) -> str:
    """Returns the selected tab, which the URL holds, so that only it is computed. Labels are Markdown."""
    chosen = url.value(name) if url.value(name) in options else next(iter(options))
    key = f"section-{name}-{chosen}"
    st.segmented_control(
        label,
        list(options),
        default=chosen,
        required=True,
        format_func=options.__getitem__,
        key=key,
        on_change=lambda: url.set_value(name, st.session_state[key]),
        label_visibility="collapsed",
    )
    return chosen


def visible_columns(table: Table, *optional: str) -> Sequence[str]:
    """The keys of the columns to show. An `optional` one is left out if it is empty or zero in every row."""
    empty = {key for key in optional if not any(row.get(key) for row in table.rows)}
    return [column.key for column in table.columns if not column.detail and column.key not in empty]


def pluralize(number: int, noun: str) -> str:
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def format_day(day: str) -> str:
    return f"{date.fromisoformat(day):%-d %B}"


def format_month(month: str) -> str:
    return f"{date.fromisoformat(f'{month}-01'):%B %Y}"
