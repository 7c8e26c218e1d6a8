"""The policy's versions, and what a draft would have found."""

import streamlit as st

from dashboards.parts import markup
from dashboards.parts.files import draw_files
from dashboards.parts.report import draw_coverage, draw_figures, draw_notes
from dashboards.parts.tables import draw_table
from dashboards.parts.visit import Visit
from dashboards.views import View
from ledger.core.entries import PolicyApplied
from ledger.core.errors import BadInput
from ledger.core.policy.parsing import parse_policy
from ledger.reports.compliance.dry_run import dry_run, policy_history

_DRAFT = "policy-draft"


def draw(visit: Visit) -> None:
    filters = visit.filters()
    reports = [policy_history(visit.reader, filters)]
    draw_coverage(reports[0].coverage)
    draw_table(visit, reports[0].table("versions"))
    markup.heading("Try a draft")
    _ask(visit)
    if _DRAFT in st.session_state:
        reports.append(tried := dry_run(visit.reader, st.session_state[_DRAFT], filters))
        draw_figures(visit, tried.figures)
        draw_table(visit, tried.table("changes"))
        draw_files(visit, tried, "dry-run")
    draw_notes(*reports)


def _ask(visit: Visit) -> None:
    """A policy's text concerns every entity, so a limited viewer starts from an empty draft."""
    applied = visit.reader.ledger.acts(PolicyApplied) if visit.reader.viewer.entities is None else []
    texts = {each.act.version: each.act.text for each in reversed(applied)}
    version = st.selectbox("Start from", texts, format_func="Version {}".format, width=200) if texts else 0
    with st.form("draft", border=False):
        text = st.text_area("Draft, in TOML", texts.get(version, ""), 300, key=f"draft-{version}")
        submitted = st.form_submit_button("Judge the period", type="primary")
    if submitted:
        st.session_state.pop(_DRAFT, None)
        try:
            st.session_state[_DRAFT] = parse_policy(text, "the draft")[0]
        except BadInput as error:
            markup.notice("warning", markup.sentence(str(error)))


VIEW = View("policy", "Policy", "Compliance", draw, order=80)
