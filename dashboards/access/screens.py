"""The sign-in and no-access screens, and the sidebar's account box. None shows the ledger's data."""

from pathlib import Path

import streamlit as st

from cacheledger.core.errors import Unavailable
from dashboards.access import sign_ins
from dashboards.components import markup
from dashboards.components.markup import tag
from ledger.access import Principal

FAILED_COOKIE = "cacheledger_sign_in_failed"


def draw_access_denied(principal: Principal) -> None:
    st.html(Path(__file__).parents[1] / "style.css")
    if not principal.author:
        st.set_page_config(page_title="Sign in · cacheledger")
        st.title("cacheledger", anchor=False)
        markup.remark("Sign in with your organisation's account to see the ledger.")
        if FAILED_COOKIE in st.context.cookies:
            cause = (
                "It was cancelled or took too long, or your organisation's sign-in service did not answer."
            )
            markup.notice("warning", "That sign-in did not finish. You can try again.", [cause])
        if st.button("Sign in", type="primary"):
            st.login()
        return
    st.set_page_config(page_title="No access · cacheledger")
    st.title("No access", anchor=False)
    if principal.rights:
        markup.notice("info", "This page is not open to you.", ["The menu lists those that are."])
    else:
        ask = "Ask whoever runs these dashboards to add you to the access file."
        markup.notice("info", f"You are signed in as {principal.author}, who has no access.", [ask])
        draw_sign_out()


def draw_account(principal: Principal) -> None:
    """Shows who is signed in and which entities they see, so that a subset is not mistaken for the total."""
    if not principal.author:
        return
    by_limit: dict[str, list[str]] = {}
    for right, viewer in principal.rights.items():
        limit = "all entities" if viewer.entities is None else ", ".join(sorted(viewer.entities))
        by_limit.setdefault(limit, []).append(right)
    held = (f"{', '.join(rights).capitalize()}: {limit}" for limit, rights in by_limit.items())
    lines = (
        tag("p", line, css="cl-quiet", style="overflow-wrap: anywhere") for line in (principal.author, *held)
    )
    markup.show(tag("div", *lines, data_account=principal.author))
    draw_sign_out()


def draw_sign_out() -> None:
    """Ends the sign-in here, since the browser may never follow Streamlit's redirect."""
    if st.button("Sign out"):
        try:
            sign_ins.end(st.user.to_dict())
        except Unavailable:
            markup.notice("bad", "You are still signed in.", ["Try again when the ledger is back."])
        else:
            st.logout()
