"""From a figure to what is behind it: links that narrow a page, and the menus that mirror them."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import streamlit as st

from dashboards.components import markup, url
from dashboards.components.markup import tag
from ledger.reports.model import Column, Table
from ledger.reports.row_filters import NO_VALUE

Row = Mapping[str, Any]
FilterMenu = tuple[str, Mapping[str, str]]
"""Its label, and that of each value."""


def draw_filter_menus(path: str, menus: Mapping[str, FilterMenu]) -> dict[str, str]:
    """What the URL chooses. It is said in words too, since the menus are folded away."""
    with st.container(gap="xsmall"):
        with st.expander("Narrow down"), st.container(horizontal=True, key="narrowing"):
            st.html("<style>.st-key-narrowing > .stElementContainer:has(input) { min-width: 19rem; }</style>")
            for key, (label, options) in menus.items():
                nobody = {NO_VALUE: "None or not known"} if url.value(key) == NO_VALUE else {}
                url.select(label, key, {"": "Any", **options, **nobody})
        chosen = {key: url.value(key) for key in menus if url.value(key)}
        said = [
            f"{label}: {'none or not known' if value == NO_VALUE else options.get(value, value)}"
            for key, value in chosen.items()
            for label, options in [menus[key]]
        ]
        if said:
            everything = tag("a", "Show all", href=url.link(path))
            markup.show(tag("p", tag("strong", "Only "), f"{' · '.join(said)}. ", everything))
    return chosen


def labels_for(codes: Iterable[str]) -> dict[str, str]:
    return {code: code.replace("_", " ").capitalize() for code in codes}


def query_for_row(row: Row, *keys: str) -> dict[str, str]:
    """What narrows a page to the rows like this one."""
    return {key: row[key] or NO_VALUE for key in keys}


def with_text_column(table: Table, column: Column, words: Callable[[Row], str | None]) -> Table:
    """The table with one more column, which says in words what others hold as codes."""
    rows = [{**row, column.key: words(row)} for row in table.rows]
    return replace(table, columns=(*table.columns, column), rows=rows)
