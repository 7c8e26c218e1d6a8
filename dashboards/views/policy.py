"""The policy's versions, and what a draft would have found."""

import streamlit as st

from cacheledger.core.errors import BadInput, NotFound
from cacheledger.core.policy.model import Policy
from dashboards.access import session
from dashboards.components import drilldown, markup, url
from dashboards.components.downloads import draw_downloads
from dashboards.components.page_context import PageContext
from dashboards.components.report import draw_coverage, draw_figures, draw_notes
from dashboards.components.tables import draw_table
from dashboards.views import View
from ledger.reports.compliance.policy_rules import policy_changes, policy_rules
from ledger.services.policies import check_policy, read_policy

_DRAFT = "policy-draft"


def draw(context: PageContext) -> None:
    filters = context.filters()
    reports = [context.report("policy-history")]
    draw_coverage(reports[0].coverage)
    version_links = {"version": lambda row: url.link("policy", {"version": row["version"]})}
    keys = ("version", "status", "effective_ms", "applied_ms")
    sees_all = context.reader.viewer.entities is None
    more_keys = ("author", "entry") if sees_all else ()
    draw_table(context, reports[0].table("versions"), keys=(*keys, *more_keys), links=version_links)
    policies = {each.version: each.policy for each in context.reader.policies.versions}
    version = url.number("version") or context.reader.policies.at(context.reader.now).version
    if url.number("version") and version not in policies:
        raise NotFound(f"there is no policy version {version}")
    policy = policies.get(version, Policy())
    if version - 1 in policies:
        changed = policy_changes(context.reader, policies[version - 1], policy)
        draw_table(context, changed, title=f"What version {version} changed")
    markup.heading("Try a draft")
    markup.remark("See what it would have found in the period. Nothing is applied or recorded.")
    # A policy's text concerns every entity, so a limited viewer starts from an empty draft.
    text = read_policy(context.reader.ledger, context.principal, version).text if sees_all and version else ""
    _draw_draft_form(text, version)
    if _DRAFT in st.session_state:
        dry_run_report = context.report("policy-dry-run", filters=filters, draft=st.session_state[_DRAFT])
        reports.append(dry_run_report)
        draw_figures(context, dry_run_report.figures, dict.fromkeys(("gained", "lost"), "#changes-rows"))
        draw_table(context, dry_run_report.table("changes"), links={"findings": _findings_link})
        altered = policy_changes(context.reader, policy, st.session_state[_DRAFT])
        draw_table(context, altered, name="draft-rules", title="What the draft changes")
        draw_downloads(context, dry_run_report, "dry-run")
    if version:
        draw_table(context, policy_rules(context.reader, policy), title=f"The rules of version {version}")
    draw_notes(*reports)


def _findings_link(change: drilldown.Row) -> str | None:
    """Only a finding that the draft loses was recorded, so only it has entries to link to."""
    if change["change"] != "lost":
        return None
    return url.link("findings", drilldown.query_for_row(change, "code", "owner", "engine"))


def _draw_draft_form(initial_text: str, version: int) -> None:
    with st.container(key="draft-panel"), st.form("draft", border=False):
        text = st.text_area("Draft, in TOML", initial_text, 300, key=f"draft-{version}")
        submitted = st.form_submit_button("Run on this period", type="primary")
    if submitted:
        st.session_state.pop(_DRAFT, None)
        try:
            st.session_state[_DRAFT] = check_policy(session.principal(), text, "the draft").policy
        except BadInput as error:
            markup.notice("warning", markup.sentence(str(error)))


VIEW = View("policy", "Policy", "Compliance", draw, order=75, reports=("policy-history", "policy-dry-run"))
