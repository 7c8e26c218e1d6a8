"""What turns a report's tables into a page to read: a lead, ways onward, and sections to choose from."""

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
    """The page's answer, in a sentence or two."""
    markup.show(tag("p", *children, css="cl-lead"))


def draw_links(visit: PageContext, links: Mapping[str, str]) -> None:
    """One line of links, by their labels, less those that this user may not follow."""
    anchors = [tag("a", label, href=href) for label, href in links.items() if visit.can_open(href)]
    markup.show(tag("p", *[part for anchor in anchors for part in (" · ", anchor)][1:]))


def draw_tabs(label: str, name: str, options: Mapping[str, str]) -> str:
    """Tabs that live in the URL, so that only the one on show is worked out. Labels are read as Markdown."""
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
    """The keys of the columns to show, less those of `optional` that are empty or zero in every row."""
    empty = {key for key in optional if not any(row.get(key) for row in table.rows)}
    return [column.key for column in table.columns if not column.detail and column.key not in empty]


def pluralize(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def format_day(day: str) -> str:
    return f"{date.fromisoformat(day):%-d %B}"


def format_month(month: str) -> str:
    return f"{date.fromisoformat(f'{month}-01'):%B %Y}"
