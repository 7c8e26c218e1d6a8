"""The sidebar's search box. What is typed may name a person, so it stays in the session and out of URLs."""

import streamlit as st

from ledger.reports.search import MAX_TEXT_LENGTH

SEARCH_PATH = "search"
"""The page of results, which only the search box leads to."""
_SEARCHED_KEY = "searched-text"


def draw_search_box() -> bool:
    """Returns whether a search was just entered."""
    with st.form("search", clear_on_submit=True, border=False):
        row = st.container(horizontal=True, gap="xxsmall", wrap=False)
        text = row.text_input(
            "Search for a request, person, document, case or project",
            max_chars=MAX_TEXT_LENGTH,
            placeholder="Id or name",
            autocomplete="off",
            label_visibility="collapsed",
        )
        entered = row.form_submit_button("Search") and bool(text.strip())
    if entered:
        st.session_state[_SEARCHED_KEY] = text.strip()
    return entered


def searched_text() -> str:
    return str(st.session_state.get(_SEARCHED_KEY, ""))
