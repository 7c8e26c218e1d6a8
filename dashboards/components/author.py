"""The name under which a page's action is recorded."""

from urllib.parse import unquote

import streamlit as st

from ledger.access import Principal

AUTHOR_KEY = "author-name"
"""The field's key, and the name of the cookie in which `page.js` keeps what is typed into it."""
_LAST_TYPED = "author"


def ask_author(principal: Principal) -> str:
    """Returns the signed-in identity. With no login, it draws a field for a name and returns its text.

    The field starts with the name last typed in this browser, or else empty: nobody is named by default.
    """
    if principal.author:
        return principal.author
    if AUTHOR_KEY not in st.session_state:
        st.session_state[AUTHOR_KEY] = st.session_state.get(_LAST_TYPED, remembered_name())
    name = st.text_input("Your name", key=AUTHOR_KEY, width=200)
    st.session_state[_LAST_TYPED] = name  # Streamlit forgets a widget on a page that does not draw it.
    return name


def remembered_name() -> str:
    return unquote(st.context.cookies.get(AUTHOR_KEY, ""))
