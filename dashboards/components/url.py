"""The URL holds all that a reader chose, so a link reproduces a view. Widgets here only mirror it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Any
from urllib.parse import urlencode

import streamlit as st

from cacheledger.core.errors import BadInput

SHARED_KEYS = ("period", "from", "until", "zone", "entity")
"""The filters that follow a reader from page to page."""
PAGE_SUFFIX = "_page"
"""Ends the name of a table's page number."""


@dataclass
class _PendingQuery:
    """What a reader chose on one page, until the browser's own URL is seen to hold it.

    Every message from the browser replaces the query with its own, which lags behind a choice.
    """

    page: str | None = None
    shown: dict[str, object] = field(default_factory=dict)
    """What each widget was last given."""
    outdated: list[dict[str, list[str]]] = field(default_factory=list)
    wanted: dict[str, list[str]] = field(default_factory=dict)


def apply_widget_changes(page: str) -> None:
    """Call before a page is drawn. It makes up for a widget's callback that the next choice cut short."""
    if _pending_query().page != page:
        st.session_state["url"] = _PendingQuery(page)
    _read_widgets()


def _read_widgets() -> None:
    choices = _pending_query()
    _restore(choices)
    for name, shown in list(choices.shown.items()):
        new = st.session_state.get(f"url-{name}", shown)
        if new != shown:
            set_value(name, new.isoformat() if isinstance(new, date) else new)
            choices.shown[name] = new


def sync_with_browser() -> None:
    """Call where the query is the browser's own. Once it has caught up, going back in history is heeded."""
    choices = _pending_query()
    if _query() == choices.wanted:
        choices.outdated.clear()
    _restore(choices)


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
    """To a page, keeping the shared filters."""
    query = urlencode({**shared_filters(), **(parameters or {})}, doseq=True)
    return f"./{path}?{query}".rstrip("?")


def query_with(changes: Mapping[str, str]) -> str:
    """This page's query with some values changed. An empty one is left out."""
    query = {name: texts for name, texts in {**_query(), **changes}.items() if texts}
    return f"?{urlencode(query, doseq=True)}".rstrip("?")


def set_value(name: str, chosen: str | Sequence[str] | None) -> None:
    """Choosing anything but a table's page sends every table back to its first."""
    choices = _pending_query()
    _restore(choices)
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
        choices.outdated.append(before)
        choices.wanted = wanted
        st.query_params.from_dict(wanted)


def select(label: str, name: str, options: Mapping[str, str], default: str = "") -> str:
    """`options` gives each value's label. A value that only the URL knows is offered too, never dropped."""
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
    choices: _PendingQuery = st.session_state.setdefault("url", _PendingQuery())
    return choices


def _query() -> dict[str, list[str]]:
    return {name: st.query_params.get_all(name) for name in st.query_params}


def _restore(choices: _PendingQuery) -> None:
    if (query := _query()) == choices.wanted:
        return
    if query in choices.outdated:
        st.query_params.from_dict(choices.wanted)
    else:
        choices.outdated.clear()
