"""The URL holds all that a reader chose, so a link reproduces a view. Widgets here only mirror it."""

from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any
from urllib.parse import urlencode

import streamlit as st

from ledger.core.errors import BadInput

SHARED = ("period", "from", "until", "zone", "entity")
"""The filters that follow a reader from page to page."""
PAGE = "_page"
"""Ends the name of a table's page number."""


def value(name: str, default: str = "") -> str:
    return st.query_params.get(name) or default


def values(name: str) -> list[str]:
    return list(dict.fromkeys(filter(None, st.query_params.get_all(name))))


def number(name: str) -> int | None:
    text = value(name).strip()
    if text and not (text.isascii() and text.isdigit() and len(text) < 13):
        raise BadInput(f"the {name} must be a whole number, not {text!r}")
    return int(text) if text else None


def shared() -> dict[str, list[str]]:
    return {name: values(name) for name in SHARED if values(name)}


def link(path: str, parameters: Mapping[str, object] | None = None) -> str:
    """To a page, keeping the shared filters."""
    query = urlencode({**shared(), **(parameters or {})}, doseq=True)
    return f"./{path}?{query}".rstrip("?")


def put(name: str, chosen: str | Sequence[str] | None) -> None:
    """Choosing anything but a table's page sends every table back to its first."""
    if not name.endswith(PAGE):
        for key in [key for key in st.query_params if key.endswith(PAGE)]:
            del st.query_params[key]
    if chosen:
        st.query_params[name] = chosen
    else:
        st.query_params.pop(name, None)


def select(label: str, name: str, options: Mapping[str, str], default: str = "") -> str:
    """`options` gives each value's label. A value that only the URL knows is offered too, never dropped."""
    chosen = value(name, default)
    labels = {**options, chosen: options.get(chosen, chosen)}
    st.selectbox(label, list(labels), format_func=labels.__getitem__, **_bound(name, chosen))
    return chosen


def select_many(label: str, name: str, options: Mapping[str, str], placeholder: str) -> list[str]:
    chosen = values(name)
    labels = dict(options) | {each: each for each in chosen if each not in options}
    st.multiselect(
        label,
        list(labels),
        format_func=labels.__getitem__,
        placeholder=placeholder,
        wrap=True,
        **_bound(name, chosen),
    )
    return chosen


def text(label: str, name: str, placeholder: str = "") -> str:
    st.text_input(label, placeholder=placeholder, **_bound(name, value(name)))
    return value(name).strip()


def day(label: str, name: str) -> date | None:
    first, last = date(1970, 1, 2), date(9000, 1, 1)
    try:
        chosen = date.fromisoformat(value(name)) if value(name) else None
    except ValueError:
        raise BadInput(f"{value(name)!r} in the link is not a date; write it as 2026-07-31") from None
    chosen = chosen and min(max(chosen, first), last)
    st.date_input(label, None, first, last, format="YYYY-MM-DD", **_bound(name, chosen))
    return chosen


def _bound(name: str, chosen: object) -> dict[str, Any]:
    key = f"url-{name}"
    # Setting it on every draw would wipe what is being typed whenever an event arrives.
    if key not in st.session_state or st.session_state[key] != chosen:
        st.session_state[key] = chosen

    def changed() -> None:
        new = st.session_state[key]
        put(name, new.isoformat() if isinstance(new, date) else new)

    return {"key": key, "on_change": changed}
