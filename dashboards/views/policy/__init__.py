"""The Policy page: the rules in force, and the way from a draft to the next version."""

import streamlit as st

from dashboards.components import markup, url
from dashboards.components.layout import draw_tabs, pluralize
from dashboards.components.markup import tag
from dashboards.components.page_context import PageContext
from dashboards.views import View
from dashboards.views.policy.approvals import draw_approvals
from dashboards.views.policy.editor import draw_editor
from dashboards.views.policy.outcome import OUTCOME
from dashboards.views.policy.review import draw_review
from dashboards.views.policy.trial import draw_own_trial
from dashboards.views.policy.versions import draw_history, draw_rules

_TABS = {
    "rules": ("Rules", draw_rules),
    "edit": ("Edit", draw_editor),
    "review": ("Review and put in force", draw_review),
    "approvals": ("Approvals", draw_approvals),
    "history": ("History", draw_history),
}
_LIMITED_TABS = {"rules": _TABS["rules"], "try": ("Try a draft", draw_own_trial), "history": _TABS["history"]}
"""A policy concerns every entity, so an officer of only some reads their rules and changes nothing."""
_LAST_TAB = "policy-last-tab"


def draw(context: PageContext) -> None:
    tabs = _TABS if context.reader.viewer.entities is None else _LIMITED_TABS
    tab = draw_tabs("Section", "tab", {key: label for key, (label, _) in tabs.items()})
    if st.session_state.get(_LAST_TAB, tab) != tab and tab in ("edit", "review", "history"):
        OUTCOME.clear()
    st.session_state[_LAST_TAB] = tab
    with st.container(key="policy-notices"):
        OUTCOME.draw_at_top()
        if tab != "approvals" and (waiting := context.report("policy-proposals").value("waiting")):
            link = context.anchor("Open the approvals", url.link("policy", {"tab": "approvals"}))
            text = f"Waiting for approval: {pluralize(waiting, 'proposed change')}. "
            markup.show(markup.boxed("info", tag("p", text, link)))
    with st.container(key=f"policy-{tab}"):
        context.controls = st.container(horizontal=True)
        tabs[tab][1](context)


VIEW = View(
    "policy",
    "Policy",
    "Compliance",
    draw,
    order=75,
    reports=("policy-history", "policy-rules", "policy-proposals", "policy-dry-run"),
    needs_events=False,
)
