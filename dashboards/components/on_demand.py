"""Runs a report that is too slow for every draw only when the user asks, and keeps its result."""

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
"""Up to this many entries, comparing every prompt is quick enough to do on each draw."""

_RESULT_KEY = "on-demand-result"


def is_small_ledger(context: PageContext) -> bool:
    return sum(context.reader.sizes.values()) <= SMALL_LEDGER_ENTRIES


def run_on_demand(
    context: PageContext, filters: Filters, description: str, work: Callable[[], ResultT], *inputs: object
) -> ResultT | None:
    """Draws `description` and a Run button until the URL has `run`, and then returns the result of `work`.

    `inputs` are the other values that the result depends on. A session keeps one result, for one viewer, and
    discards it after any admin action, such as an erasure or a new rate.
    """
    reader = context.reader
    if not url.value("run"):
        draw_coverage(coverage(reader, filters))
        draw_summary(description)
        st.button("Run", type="primary", on_click=_request_run)
        return None
    cache_key = (description, url.shared_filters(), inputs, reader.viewer, reader.sizes.get(ADMIN_LOG))
    kept: tuple[object, int, ResultT] | None = st.session_state.get(_RESULT_KEY)
    if kept is None or kept[0] != cache_key:
        with st.spinner("Running"):
            st.session_state[_RESULT_KEY] = kept = (cache_key, reader.now, work())
    with st.container(horizontal=True, vertical_alignment="center"):
        markup.remark(f"As of {context.time(kept[1])} {context.zone.key}. Later events are left out.")
        st.button("Run again", on_click=_request_run)
    return kept[2]


def _request_run() -> None:
    st.session_state.pop(_RESULT_KEY, None)
    url.set_value("run", "1")
