"""The policy's versions, and what a draft would have found."""

import streamlit as st

from cacheledger.core.entries import PolicyApplied
from cacheledger.core.errors import BadInput
from cacheledger.core.policy.model import Policy
from cacheledger.core.policy.parser import parse_policy
from dashboards.components import drilldown, markup, url
from dashboards.components.downloads import draw_downloads
from dashboards.components.page_context import PageContext
from dashboards.components.report import draw_coverage, draw_figures, draw_notes
from dashboards.components.tables import draw_table
from dashboards.views import View
from ledger.reports.compliance.dry_run import dry_run, policy_history
from ledger.reports.compliance.policy_rules import policy_changes, policy_rules

_DRAFT = "policy-draft"


def draw(visit: PageContext) -> None:
    filters = visit.filters()
    reports = [policy_history(visit.reader, filters)]
    draw_coverage(reports[0].coverage)
    opened = {"version": lambda row: url.link("policy", {"version": row["version"]})}
    keys = ("version", "status", "effective_ms", "applied_ms")
    whole = visit.reader.viewer.entities is None
    keys_too = ("author", "entry") if whole else ()
    draw_table(visit, reports[0].table("versions"), keys=(*keys, *keys_too), links=opened)
    applied = {each.act.version: each.act for each in visit.reader.ledger.admin_actions(PolicyApplied)}
    policies = {each.version: each.policy for each in visit.reader.ledger.policies().versions}
    version = url.number("version") or visit.reader.policies.at(visit.reader.now).version
    if url.number("version") and version not in policies:
        raise BadInput(f"there is no policy version {version}")
    policy = policies.get(version, Policy())
    if version - 1 in policies:
        changed = policy_changes(visit.reader, policies[version - 1], policy)
        draw_table(visit, changed, title=f"What version {version} changed")
    markup.heading("Try a draft")
    markup.remark("See what it would have found in the period. Nothing is applied or recorded.")
    # A policy's text concerns every entity, so a limited viewer starts from an empty draft.
    _ask(applied[version].text if whole and version else "", version)
    if _DRAFT in st.session_state:
        reports.append(tried := dry_run(visit.reader, st.session_state[_DRAFT], filters))
        draw_figures(visit, tried.figures, dict.fromkeys(("gained", "lost"), "#changes-rows"))
        draw_table(visit, tried.table("changes"), links={"findings": _recorded})
        altered = policy_changes(visit.reader, policy, st.session_state[_DRAFT])
        draw_table(visit, altered, name="draft-rules", title="What the draft changes")
        draw_downloads(visit, tried, "dry-run")
    if version:
        draw_table(visit, policy_rules(visit.reader, policy), title=f"The rules of version {version}")
    draw_notes(*reports)


def _recorded(change: drilldown.Row) -> str | None:
    """Only a finding that the draft loses has entries."""
    if change["change"] != "lost":
        return None
    return url.link("findings", drilldown.query_for_row(change, "code", "owner", "engine"))


def _ask(start: str, version: int) -> None:
    with st.container(key="draft-ask"), st.form("draft", border=False):
        text = st.text_area("Draft, in TOML", start, 300, key=f"draft-{version}")
        submitted = st.form_submit_button("Judge the period", type="primary")
    if submitted:
        st.session_state.pop(_DRAFT, None)
        try:
            st.session_state[_DRAFT] = parse_policy(text, "the draft")[0]
        except BadInput as error:
            markup.notice("warning", markup.sentence(str(error)))


VIEW = View("policy", "Policy", "Compliance", draw, order=75)
