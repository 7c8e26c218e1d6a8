"""Builds HTML safely: a plain string is always escaped, and only `tag` and `join` produce markup."""

from collections.abc import Iterable
from html import escape
from typing import Literal

import streamlit as st

Tone = Literal["good", "info", "warning", "bad"]
_SIGNS: dict[Tone, str] = {"good": "✓", "info": "i", "warning": "!", "bad": "✕"}


class Html(str):
    """A string that is already escaped."""


def join(children: Iterable[str]) -> Html:
    return Html("".join(child if isinstance(child, Html) else escape(child) for child in children))


def tag(name: str, *children: str, css: str = "", **attributes: str | None) -> Html:
    """`css` is the class. An underscore in an attribute's name stands for a hyphen."""
    pairs = {"class": css, **attributes}.items()
    written = "".join(f' {key.replace("_", "-")}="{escape(value)}"' for key, value in pairs if value)
    return Html(f"<{name}{written}>{join(children)}</{name}>")


def show(*children: str) -> None:
    st.html(tag("div", *children, css="cl"))


def heading(text: str, anchor: str | None = None) -> None:
    show(tag("h2", text, id=anchor))


def remark(text: str) -> None:
    show(tag("p", text, css="cl-quiet"))


def sign(tone: Tone) -> Html:
    """The icon of a tone. Each has its own symbol, so that meaning never depends on colour alone."""
    return tag("span", _SIGNS[tone], css=f"cl-sign cl-{tone}", aria_hidden="true")


def notice(tone: Tone, text: str, details: Iterable[str] = ()) -> None:
    show(boxed(tone, tag("p", text), *(tag("p", line, css="cl-quiet") for line in details)))


def boxed(tone: Tone, *children: str) -> Html:
    return tag("div", sign(tone), tag("div", *children), css=f"cl-notice cl-{tone}", role="status")


def refusal(error: Exception) -> tuple[str, list[str]]:
    """A notice's text and details. An error that only a command can mend is passed on to the engineers."""
    if "`cacheledger " not in str(error):
        return sentence(str(error)), []
    return "The ledger has a fault that your engineers must look into.", [for_engineers(error)]


def for_engineers(problem: object) -> str:
    return f"For your engineers: {sentence(str(problem))}"


def sentence(message: str) -> str:
    return f"{message[:1].upper()}{message[1:].rstrip('.')}."
