"""The user of the session that is being drawn."""

import getpass

import streamlit as st

from dashboards.access import live_grants
from dashboards.access.users import NOBODY, User


def user() -> User:
    """Call it while drawing or in a widget's callback. A download's maker has no session."""
    return live_grants.principal_of(st.user.to_dict()) or NOBODY


def ask_author() -> str:
    """The signed-in identity, drawing nothing. With no login, a field for a name."""
    return user().author or st.text_input(
        "Your name", st.session_state.get("author", getpass.getuser()), width=200
    )


def begin_draw() -> User:
    """What the session kept, such as a result or an order, is dropped when its user's rights change."""
    now = user()
    if st.session_state.get("access-user", now) != now:
        st.session_state.clear()
    st.session_state["access-user"] = now
    return now
