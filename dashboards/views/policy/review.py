"""The tab that shows what the draft would change, and puts it in force or proposes it."""

from datetime import date, datetime, time
from functools import partial
from typing import NamedTuple
from zoneinfo import ZoneInfo

import streamlit as st

from cacheledger.core.errors import BadInput
from cacheledger.core.times import DAY_MS, to_datetime
from dashboards.access import session
from dashboards.components import markup, url
from dashboards.components.action_outcome import OutcomeMessage
from dashboards.components.page_context import PageContext, time_zone_labels
from dashboards.components.reviewed_form import ReviewedAction, ReviewedForm
from dashboards.views.policy.draft import OpenDraft, draw_discard, draw_outdated, open_draft
from dashboards.views.policy.outcome import OUTCOME, consequences, show_new_version
from dashboards.views.policy.trial import draw_changes, draw_trial
from ledger.services.policies import apply_policy, preview_policy
from ledger.services.policy_editing import DRAFT, with_effective
from ledger.services.policy_proposals import propose_policy
from ledger.services.transaction import validate_reason

_FIRST_DAY, _LAST_DAY = date(1970, 1, 2), date(9000, 1, 1)


class _PendingVersion(NamedTuple):
    text: str
    at_once: bool
    reason: str | None
    """Set if it is to be proposed."""


def draw_review(context: PageContext) -> None:
    if (draft := open_draft(context)) is None:
        return
    if isinstance(draft.checked, BadInput):
        markup.notice("warning", markup.sentence(str(draft.checked)), ["Correct it under Edit."])
        return
    if draft.is_outdated:
        draw_outdated(draft)
        draw_discard(draft)
        return
    with st.container(key="policy-changes"):
        draw_changes(context, draft.policy)
    with st.container(key="policy-trial"):
        origin = f"version {draft.stored.based_on}" if draft.stored.based_on else "the starter"
        draw_trial(context, draft.policy, f"An edit of {origin}", draft.author)
    needs_approval = context.reader.policies.requires_approval(context.reader.now)
    markup.heading("Propose it" if needs_approval else "Put it in force")
    with st.container(border=True, key="policy-form"):
        _draw_form(draft, draft.checked.effective_ms, needs_approval)


def _draw_form(draft: OpenDraft, drafted_ms: int, needs_approval: bool) -> None:
    context, form = draft.context, ReviewedForm[_PendingVersion](f"policy-apply-{draft.digest}")
    now, is_first = context.reader.now, not context.reader.policies.versions
    if needs_approval:
        markup.remark("The policy requires a second person's approval. Nothing changes until they give it.")
    elif is_first:
        markup.remark("Choose a date before any usage that you will import, so that this policy judges it.")
    choices = {True: "As soon as it is approved" if needs_approval else "Now", False: "From a date"}
    dated = is_first or drafted_ms > now
    at_once = st.radio("When", choices, int(dated), choices.__getitem__, form.key("when"), horizontal=True)
    day, zone = None, context.zone.key
    with st.container(horizontal=True, key="policy-date"):
        if not at_once:
            proposed = to_datetime(drafted_ms if dated else now + DAY_MS, context.zone).date()
            proposed = min(max(proposed, _FIRST_DAY), _LAST_DAY)
            day = st.date_input(
                "First day", proposed, _FIRST_DAY, _LAST_DAY, form.key("day"), format="YYYY-MM-DD", width=200
            )
            zones = list(dict.fromkeys((zone, *time_zone_labels())))
            zone = st.selectbox("From midnight in", zones, key=form.key("zone"), width=280)
    reason = st.text_input("Reason", key=form.key("reason")) if needs_approval else None

    def review(_: bool) -> ReviewedAction[_PendingVersion]:
        text, when = draft.stored.text, "as soon as it is approved" if needs_approval else "now"
        if not at_once:
            if day is None:
                raise BadInput("choose the first day")
            text = with_effective(text, DRAFT, datetime.combine(day, time(), ZoneInfo(zone)))
            when = f"from {day:%-d %B %Y}, 00:00 {zone}"
        return _review(draft, _PendingVersion(text, at_once, reason), when)

    form.submit("Review", review)
    label = "Propose" if needs_approval else "Put in force"
    form.draw_outcome(context, review, label, OUTCOME.of(partial(_confirm, draft)))


def _review(draft: OpenDraft, pending: _PendingVersion, when: str) -> ReviewedAction[_PendingVersion]:
    context, principal = draft.context, session.principal(draft.author)
    preview = preview_policy(
        context.reader.ledger,
        principal,
        pending.text,
        DRAFT,
        based_on=draft.stored.based_on,
        at_once=pending.at_once,
    )
    details = list(consequences(context, preview, draft.policy))
    if not draft.policy.entities:
        details.append("It names no entity, so engines that enforce it will cache nothing for anyone.")
    if pending.reason is None:
        question = f"Put this draft in force {when}, as version {preview.version}?"
        details.append(f"Recorded as {principal.author}. A version can be replaced, but never deleted.")
    else:
        question = f"Propose this draft, to be in force {when}?"
        details.append(f"Recorded as {principal.author}: {validate_reason(pending.reason)}")
    return ReviewedAction(pending, question, details)


def _confirm(draft: OpenDraft, pending: _PendingVersion) -> OutcomeMessage:
    ledger, principal = draft.context.reader.ledger, session.principal(draft.author)
    text, at_once, based_on = pending.text, pending.at_once, draft.stored.based_on
    if pending.reason is None:
        result = apply_policy(ledger, principal, text, DRAFT, based_on=based_on, at_once=at_once)
        draft.discard()
        return show_new_version(draft.context, result)
    proposal = propose_policy(
        ledger, principal, text, DRAFT, pending.reason, based_on=based_on, at_once=at_once
    )
    draft.discard()
    url.set_value("tab", "approvals")
    url.set_value("proposal", str(proposal))
    told = "Nobody has been told: send the address of this page to a colleague who may approve it."
    return OutcomeMessage("good", f"Proposal {proposal} is waiting for approval.", [told])
