"""What a draft would change: in sentences, and in the findings of a past period."""

from functools import partial

import streamlit as st

from cacheledger.core.entries import ADMIN_LOG
from cacheledger.core.errors import BadInput
from cacheledger.core.policy.model import Policy
from dashboards.access import session
from dashboards.components import drilldown, markup, url
from dashboards.components.downloads import draw_downloads
from dashboards.components.on_demand import is_small_ledger, run_on_demand
from dashboards.components.page_context import PageContext
from dashboards.components.report import draw_coverage, draw_figures, draw_notes
from dashboards.components.tables import draw_table
from ledger.reports.compliance.policy_rules import fingerprint
from ledger.services.policies import check_policy
from ledger.services.policy_editing import DRAFT

_OWN_DRAFT = "policy-own-draft"
_SLOW = "See what these rules would have found in past traffic. On a large ledger, that takes a while."


def draw_changes(context: PageContext, policy: Policy) -> None:
    for table in context.report("policy-rules", draft=policy).tables:
        if not table.detail:
            draw_table(context, table)


def draw_trial(context: PageContext, policy: Policy, name: str, author: str | None) -> None:
    markup.heading("Tried on past traffic")
    if not any(size for log, size in context.reader.sizes.items() if log != ADMIN_LOG):
        markup.remark("No traffic is recorded yet, so there is nothing to try it on.")
        return
    context.controls = st.container(horizontal=True)
    filters = context.filters()
    run = partial(
        context.report, "policy-dry-run", filters=filters, draft=policy, draft_name=name, drafted_by=author
    )
    inputs = fingerprint(policy), name, author
    report = run() if is_small_ledger(context) else run_on_demand(context, filters, _SLOW, run, *inputs)
    if report is None:
        return
    draw_coverage(report.coverage)
    draw_figures(context, report.figures, dict.fromkeys(("gained", "lost"), "#changes-rows"))
    draw_table(context, report.table("changes"), links={"findings": _findings_link})
    draw_downloads(context, report, "dry-run")
    draw_notes(report)


def draw_own_trial(context: PageContext) -> None:
    """For an officer of only some entities, who may not read the policy's text and so brings their own."""
    markup.remark(
        "Changing the policy needs the compliance right for all entities. You can paste the text of a draft, "
        "and see what it would find for yours. Nothing is recorded."
    )
    with st.form("policy-own-form", border=False):
        text = st.text_area("Draft, in TOML", height=300)
        submitted = st.form_submit_button("Try it", type="primary")
    if submitted:
        st.session_state.pop(_OWN_DRAFT, None)
        try:
            st.session_state[_OWN_DRAFT] = check_policy(session.principal(), text, DRAFT).policy
        except BadInput as error:
            markup.notice("warning", markup.sentence(str(error)))
    if policy := st.session_state.get(_OWN_DRAFT):
        draw_changes(context, policy)
        draw_trial(context, policy, "A pasted text", context.principal.author or None)


def _findings_link(change: drilldown.Row) -> str | None:
    """Only a finding that the draft loses was recorded, so only it has entries to link to."""
    if change["change"] != "lost":
        return None
    return url.link("findings", drilldown.query_for_row(change, "code", "owner", "engine"))
