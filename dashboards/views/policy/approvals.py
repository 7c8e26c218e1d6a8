"""The tab that lists proposals, and approves, rejects or withdraws one."""

from functools import partial
from typing import NamedTuple

import streamlit as st

from cacheledger.core.policy.model import Policy
from dashboards.access import session
from dashboards.components import markup, url
from dashboards.components.action_outcome import OutcomeMessage
from dashboards.components.author import ask_author
from dashboards.components.downloads import draw_downloads
from dashboards.components.layout import draw_summary, visible_columns
from dashboards.components.page_context import PageContext
from dashboards.components.reviewed_form import ReviewedAction, ReviewedForm
from dashboards.components.tables import draw_table
from dashboards.views.policy.outcome import OUTCOME, consequences, moment, show_new_version
from dashboards.views.policy.trial import draw_trial
from ledger.services import policy_proposals
from ledger.services.policies import check_policy
from ledger.services.policy_drafts import read_draft, save_draft
from ledger.services.policy_proposals import PolicyProposal
from ledger.services.transaction import validate_reason

_ACTIONS = {"approve": "Approve", "reject": "Reject", "withdraw": "Withdraw", "copy": "Copy to my draft"}
_STATES = {
    "waiting": "It is waiting for a second person.",
    "outdated": "It cannot be approved, because it could undo a version that came after it.",
}


class _PendingDecision(NamedTuple):
    action: str
    author: str
    reason: str


def draw_approvals(context: PageContext) -> None:
    table = context.report("policy-proposals").table("proposals")
    chosen = url.number("proposal")
    if chosen is None:
        chosen = next((row["proposal"] for row in reversed(table.rows) if row["status"] == "waiting"), None)
    with st.container(key=f"policy-proposal-{chosen}"):
        if chosen is not None:
            _draw_proposal(
                context, policy_proposals.read_proposal(context.reader.ledger, context.principal, chosen)
            )
        elif context.reader.policies.requires_approval(context.reader.now):
            draw_summary("Each change of policy needs a second person's approval. None is waiting.")
        else:
            draw_summary(
                "One person can change the policy. To require a second, turn on approval under Edit."
            )
    links = {"proposal": lambda row: url.link("policy", {"tab": "approvals", "proposal": row["proposal"]})}
    keys = visible_columns(table, "decided_by", "decision_reason", "version")
    draw_table(context, table, title="All proposals", keys=keys, links=links)


def _draw_proposal(context: PageContext, proposal: PolicyProposal) -> None:
    report, action = context.report("policy-proposals", proposal=proposal.id), proposal.action
    policy, effective_ms = check_policy(context.principal, action.text, proposal.source)
    when = "as soon as it is approved" if action.at_once else f"from {moment(context, effective_ms)}"
    decided = proposal.decision and f"It was {proposal.status} by {proposal.decision.author}."
    markup.heading(f"Proposal {proposal.id}")
    draw_summary(
        f"{proposal.author} proposed this change, to be in force {when}. ",
        decided or _STATES[proposal.status],
    )
    markup.remark(f"Reason: {action.reason}")
    draw_table(context, report.table("changed_rules"), title="What it changes")
    with st.expander("Its whole text, for experts"):
        st.code(action.text, "toml")
    draw_downloads(context, report, f"policy-proposal-{proposal.id}")
    if proposal.status == "waiting":
        draw_trial(context, policy, f"Proposal {proposal.id}", proposal.author)
    if proposal.status != "approved":
        with st.container(border=True, key="policy-decision"):
            _draw_form(context, proposal, policy, when)


def _draw_form(context: PageContext, proposal: PolicyProposal, policy: Policy, when: str) -> None:
    form, author = (
        ReviewedForm[_PendingDecision](f"policy-decide-{proposal.id}"),
        ask_author(context.principal),
    )
    is_own = policy_proposals.is_proposer(proposal, author)
    offered = (
        ["withdraw"] if is_own else ["approve", "reject"] if proposal.status == "waiting" else ["reject"]
    )
    actions = {key: _ACTIONS[key] for key in (*(() if proposal.decision else offered), "copy")}
    if is_own and proposal.status == "waiting":
        markup.remark("You proposed this, so another person must approve it.")
    action = form.choose_action(actions)
    reason = st.text_input("Reason", key=form.key("reason")) if action in ("reject", "withdraw") else ""

    def review(_: bool) -> ReviewedAction[_PendingDecision]:
        ledger, principal = context.reader.ledger, session.principal(author)
        pending = _PendingDecision(action, author, reason)
        if action == "copy":
            lost = ["It replaces your present draft."] if read_draft(ledger, principal).saved_ms else []
            return ReviewedAction(pending, f"Copy {proposal.source} to your draft?", lost)
        if action == "approve":
            preview = policy_proposals.preview_approval(ledger, principal, proposal.id)
            start = "now" if proposal.action.at_once else when
            question = (
                f"Approve {proposal.source}, and put it in force {start}, as version {preview.version}?"
            )
            details = [
                *consequences(context, preview, policy),
                f"Recorded as approved by {principal.author}.",
            ]
            return ReviewedAction(pending, question, details)
        policy_proposals.check_decision(
            ledger, principal, proposal.id, "reject" if action == "reject" else "withdraw"
        )
        recorded = f"Recorded as {principal.author}: {validate_reason(reason)}"
        return ReviewedAction(pending, f"{_ACTIONS[action]} {proposal.source}?", [recorded])

    form.submit("Review", review)
    form.draw_outcome(context, review, "Confirm", OUTCOME.of(partial(_confirm, context, proposal)))


def _confirm(context: PageContext, proposal: PolicyProposal, pending: _PendingDecision) -> OutcomeMessage:
    ledger, principal = context.reader.ledger, session.principal(pending.author)
    if pending.action == "copy":
        save_draft(ledger, principal, proposal.action.text, proposal.action.based_on)
        url.set_value("tab", "edit")
        return OutcomeMessage("good", "It is now your draft.")
    if pending.action == "approve":
        result = policy_proposals.approve_proposal(ledger, principal, proposal.id)
        url.set_value("proposal", None)
        return show_new_version(context, result)
    if pending.action == "reject":
        policy_proposals.reject_proposal(ledger, principal, proposal.id, pending.reason)
        return OutcomeMessage("good", f"Proposal {proposal.id} is rejected.")
    policy_proposals.withdraw_proposal(ledger, principal, proposal.id, pending.reason)
    return OutcomeMessage("good", f"Proposal {proposal.id} is withdrawn.")
