"""An answer that takes too long to work out on every draw: it waits to be asked for, and then stands."""

from collections.abc import Callable
from typing import TypeVar

import streamlit as st

from dashboards.parts import markup, url
from dashboards.parts.report import draw_coverage
from dashboards.parts.story import lead
from dashboards.parts.visit import Visit
from ledger.core.entries import ADMIN_LOG
from ledger.reading.coverage import coverage
from ledger.reading.reader import Filters

AnswerT = TypeVar("AnswerT")

QUICK_ENTRIES = 100_000
"""Up to here, comparing every prompt is quick enough for each draw."""

_KEPT = "on-request"


def is_small(visit: Visit) -> bool:
    return sum(visit.reader.sizes.values()) <= QUICK_ENTRIES


def on_request(
    visit: Visit, filters: Filters, offer: str, work: Callable[[], AnswerT], *asked: object
) -> AnswerT | None:
    """Draws `offer` and a button until the URL has `run`. `asked` is what else sets the answer.

    A session keeps one answer, for one viewer, and drops it at any act, such as an erasure or a new rate.
    """
    reader = visit.reader
    if not url.value("run"):
        draw_coverage(coverage(reader, filters))
        lead(offer)
        st.button("Run", type="primary", on_click=_again)
        return None
    question = (offer, url.shared(), asked, reader.viewer, reader.sizes.get(ADMIN_LOG))
    kept: tuple[object, int, AnswerT] | None = st.session_state.get(_KEPT)
    if kept is None or kept[0] != question:
        with st.spinner("Working it out"):
            st.session_state[_KEPT] = kept = (question, reader.now, work())
    with st.container(horizontal=True, vertical_alignment="center"):
        markup.remark(f"As of {visit.time(kept[1])} {visit.zone.key}. Later events are left out.")
        st.button("Run again", on_click=_again)
    return kept[2]


def _again() -> None:
    st.session_state.pop(_KEPT, None)
    url.put("run", "1")
