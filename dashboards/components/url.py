"""The URL's query, which holds every choice so that a link reproduces a view, and widgets bound to it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Any
from urllib.parse import urlencode

import streamlit as st

from cacheledger.core.errors import BadInput

SHARED_KEYS = ("period", "from", "until", "zone", "entity")
"""The filters that are kept from page to page."""
PAGE_SUFFIX = "_page"
"""A table's name with this suffix is the key of its page number."""


@dataclass
class _PendingQuery:
    """The query that the user chose on one page, kept until the browser's URL has caught up with it.

    Every message from the browser replaces the query with its own, which lags behind a choice.
    """

    page: str | None = None
    shown: dict[str, object] = field(default_factory=dict)
    """The value that each widget was last drawn with."""
    outdated: list[dict[str, list[str]]] = field(default_factory=list)
    wanted: dict[str, list[str]] = field(default_factory=dict)


def apply_widget_changes(page: str) -> None:
    """Call before a page is drawn. It applies a change whose callback the next change interrupted."""
    if _pending_query().page != page:
        st.session_state["url"] = _PendingQuery(page)
    _read_widgets()


def _read_widgets() -> None:
    pending = _pending_query()
    _restore(pending)
    for name, shown in list(pending.shown.items()):
        new = st.session_state.get(f"url-{name}", shown)
        if new != shown:
            set_value(name, new.isoformat() if isinstance(new, date) else new)
            pending.shown[name] = new


def sync_with_browser() -> None:
    """Call when the query comes from the browser. Once that has caught up, the Back button works again."""
    pending = _pending_query()
    if _query() == pending.wanted:
        pending.outdated.clear()
    _restore(pending)


def value(name: str, default: str = "") -> str:
    return st.query_params.get(name) or default


def values(name: str) -> list[str]:
    return list(dict.fromkeys(filter(None, st.query_params.get_all(name))))


def number(name: str) -> int | None:
    text = value(name).strip()
    if text and not (text.isascii() and text.isdigit() and len(text) < 13):
        raise BadInput(f"the {name} must be a whole number, not {text!r}")
    return int(text) if text else None


def shared_filters() -> dict[str, list[str]]:
    return {name: values(name) for name in SHARED_KEYS if values(name)}


def link(path: str, parameters: Mapping[str, object] | None = None) -> str:
    """The URL of a page, with the shared filters kept."""
    query = urlencode({**shared_filters(), **(parameters or {})}, doseq=True)
    return f"./{path}?{query}".rstrip("?")


def query_with(changes: Mapping[str, str]) -> str:
    """This page's query with some values changed. An empty one is left out."""
    query = {name: texts for name, texts in {**_query(), **changes}.items() if texts}
    return f"?{urlencode(query, doseq=True)}".rstrip("?")


def set_value(name: str, chosen: str | Sequence[str] | None) -> None:
    """Sets or removes a key. Any key but a page number also resets every table to its first page."""
    pending = _pending_query()
    _restore(pending)
    before = _query()
    wanted = {
        key: texts
        for key, texts in before.items()
        if name.endswith(PAGE_SUFFIX) or not key.endswith(PAGE_SUFFIX)
    }
    if chosen:
        wanted[name] = [chosen] if isinstance(chosen, str) else list(chosen)
    else:
        wanted.pop(name, None)
    if wanted != before:
        pending.outdated.append(before)
        pending.wanted = wanted
        st.query_params.from_dict(wanted)


def select(label: str, name: str, options: Mapping[str, str], default: str = "") -> str:
    """`options` gives each value's label. A value in the URL that is not among them is added to them."""
    chosen = value(name, default)
    labels = {**options, chosen: options.get(chosen, chosen)}
    st.selectbox(label, list(labels), format_func=labels.__getitem__, **_bind_widget(name, chosen))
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
        **_bind_widget(name, chosen),
    )
    return chosen


def text_input(label: str, name: str, placeholder: str = "") -> str:
    st.text_input(label, placeholder=placeholder, **_bind_widget(name, value(name)))
    return value(name).strip()


def date_input(label: str, name: str) -> date | None:
    first, last = date(1970, 1, 2), date(9000, 1, 1)
    try:
        chosen = date.fromisoformat(value(name)) if value(name) else None
    except ValueError:
        raise BadInput(f"{value(name)!r} in the link is not a date; write it as 2026-07-31") from None
    chosen = chosen and min(max(chosen, first), last)
    st.date_input(label, None, first, last, format="YYYY-MM-DD", **_bind_widget(name, chosen))
    return chosen


def _bind_widget(name: str, chosen: object) -> dict[str, Any]:
    key = f"url-{name}"
    # Setting it on every draw would wipe what is being typed whenever an event arrives.
    if key not in st.session_state or st.session_state[key] != chosen:
        st.session_state[key] = chosen
    _pending_query().shown[name] = chosen
    return {"key": key, "on_change": _read_widgets}


def _pending_query() -> _PendingQuery:
    pending: _PendingQuery = st.session_state.setdefault("url", _PendingQuery())
    return pending


def _query() -> dict[str, list[str]]:
    return {name: st.query_params.get_all(name) for name in st.query_params}


def _restore(pending: _PendingQuery) -> None:
    if (query := _query()) == pending.wanted:
        return
    if query in pending.outdated:
        st.query_params.from_dict(pending.wanted)
    else:
        pending.outdated.clear()
