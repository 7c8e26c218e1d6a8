"""An answer that takes too long to work out on every draw: it waits to be asked for, and then stands."""

from collections.abc import Callable
from typing import TypeVar

import streamlit as st

from cacheledger.core.entries import ADMIN_LOG
from dashboards.components import markup, url
from dashboards.components.layout import draw_summary
from dashboards.components.page_context import PageContext
from dashboards.components.report import draw_coverage
from ledger.analytics.coverage import coverage
from ledger.analytics.reader import Filters

ResultT = TypeVar("ResultT")

SMALL_LEDGER_ENTRIES = 100_000
"""Up to here, comparing every prompt is quick enough for each draw."""

_RESULT_KEY = "on-request"


def is_small_ledger(visit: PageContext) -> bool:
    return sum(visit.reader.sizes.values()) <= SMALL_LEDGER_ENTRIES


def run_on_demand(
    visit: PageContext, filters: Filters, offer: str, work: Callable[[], ResultT], *asked: object
) -> ResultT | None:
    """Draws `offer` and a button until the URL has `run`. `asked` is what else sets the answer.

    A session keeps one answer, for one viewer, and drops it at any act, such as an erasure or a new rate.
    """
    reader = visit.reader
    if not url.value("run"):
        draw_coverage(coverage(reader, filters))
        draw_summary(offer)
        st.button("Run", type="primary", on_click=_request_run)
        return None
    question = (offer, url.shared_filters(), asked, reader.viewer, reader.sizes.get(ADMIN_LOG))
    kept: tuple[object, int, ResultT] | None = st.session_state.get(_RESULT_KEY)
    if kept is None or kept[0] != question:
        with st.spinner("Working it out"):
            st.session_state[_RESULT_KEY] = kept = (question, reader.now, work())
    with st.container(horizontal=True, vertical_alignment="center"):
        markup.remark(f"As of {visit.time(kept[1])} {visit.zone.key}. Later events are left out.")
        st.button("Run again", on_click=_request_run)
    return kept[2]


def _request_run() -> None:
    st.session_state.pop(_RESULT_KEY, None)
    url.set_value("run", "1")
