"""The user of the session that is being drawn."""

import getpass

import streamlit as st

from dashboards.access.users import LOCAL, User


def user() -> User:
    """Call it while drawing or in a widget's callback. A download's maker has no session."""
    return LOCAL


def ask_author() -> str:
    """The signed-in identity, drawing nothing. With no login, a field for a name."""
    return user().author or st.text_input(
        "Your name", st.session_state.get("author", getpass.getuser()), width=200
    )
