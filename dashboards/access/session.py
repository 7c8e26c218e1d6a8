"""The principal of the browser session that is being drawn."""

from dataclasses import replace

import streamlit as st

from cacheledger.core.errors import Unavailable
from dashboards.access import live_grants
from ledger.access import Principal

_SIGNED_OUT = Principal("", {})
_PRINCIPAL_KEY = "access-principal"


def principal(typed_name: str = "") -> Principal:
    """The session's principal, with the rights that it has at this moment.

    With no login, its author is `typed_name`. A signed-in user's author is always their verified identity.
    Call this while drawing or in a widget's callback: the function that makes a download has no session.
    Raises Unavailable if the database cannot say whether the sign-in has ended.
    """
    current = live_grants.principal_of(st.user.to_dict()) or _SIGNED_OUT
    return current if current.author else replace(current, author=typed_name)


def principal_if_known() -> Principal | None:
    """None while the database cannot say whether the sign-in has ended."""
    try:
        return principal()
    except Unavailable:
        return None


def begin_draw() -> Principal | None:
    """As `principal_if_known`. If its rights have changed, this discards results and unconfirmed actions."""
    if (current := principal_if_known()) is None:
        return None
    if st.session_state.get(_PRINCIPAL_KEY, current) != current:
        st.session_state.clear()
    st.session_state[_PRINCIPAL_KEY] = current
    return current
