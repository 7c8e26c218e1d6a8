"""From a figure to what is behind it: links that narrow a page, and the menus that mirror them."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import streamlit as st

from dashboards.parts import markup, url
from dashboards.parts.markup import tag
from ledger.reports.narrowing import NOBODY
from ledger.reports.shape import Column, Table

Row = Mapping[str, Any]
Menu = tuple[str, Mapping[str, str]]
"""Its label, and that of each value."""


def narrow(path: str, menus: Mapping[str, Menu]) -> dict[str, str]:
    """What the URL chooses. It is said in words too, since the menus are folded away."""
    with st.container(gap="xsmall"):
        with st.expander("Narrow down"), st.container(horizontal=True, key="narrowing"):
            st.html("<style>.st-key-narrowing > .stElementContainer:has(input) { min-width: 19rem; }</style>")
            for key, (label, options) in menus.items():
                nobody = {NOBODY: "None or not known"} if url.value(key) == NOBODY else {}
                url.select(label, key, {"": "Any", **options, **nobody})
        chosen = {key: url.value(key) for key in menus if url.value(key)}
        said = [
            f"{label}: {'none or not known' if value == NOBODY else options.get(value, value)}"
            for key, value in chosen.items()
            for label, options in [menus[key]]
        ]
        if said:
            everything = tag("a", "Show all", href=url.link(path))
            markup.show(tag("p", tag("strong", "Only "), f"{' · '.join(said)}. ", everything))
    return chosen


def spelt(codes: Iterable[str]) -> dict[str, str]:
    return {code: code.replace("_", " ").capitalize() for code in codes}


def of(row: Row, *keys: str) -> dict[str, str]:
    """What narrows a page to the rows like this one."""
    return {key: row[key] or NOBODY for key in keys}


def with_words(table: Table, column: Column, words: Callable[[Row], str | None]) -> Table:
    """The table with one more column, which says in words what others hold as codes."""
    rows = [{**row, column.key: words(row)} for row in table.rows]
    return replace(table, columns=(*table.columns, column), rows=rows)
