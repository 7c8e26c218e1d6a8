"""The author's draft, as the tabs that edit and review it both need it."""

from hashlib import sha256
from typing import NamedTuple

import streamlit as st

from cacheledger.core.errors import BadInput
from cacheledger.core.policy.model import Policy
from dashboards.access import session
from dashboards.components import markup
from dashboards.components.action_outcome import OutcomeMessage
from dashboards.components.author import ask_author
from dashboards.components.page_context import PageContext
from dashboards.components.reviewed_form import ReviewedAction, ReviewedForm
from dashboards.components.tables import draw_table
from dashboards.views.policy.outcome import OUTCOME, moment
from ledger.services.policies import CheckedPolicy, check_policy
from ledger.services.policy_drafts import PolicyDraft, discard_draft, read_draft, save_draft
from ledger.services.policy_editing import DRAFT


class OpenDraft(NamedTuple):
    context: PageContext
    author: str
    stored: PolicyDraft
    checked: CheckedPolicy | BadInput

    @property
    def policy(self) -> Policy:
        if isinstance(self.checked, BadInput):
            raise self.checked
        return self.checked.policy

    @property
    def digest(self) -> str:
        """For the keys of widgets that must not outlast this text."""
        return sha256(f"{self.author}\n{self.stored.based_on}\n{self.stored.text}".encode()).hexdigest()[:16]

    @property
    def is_outdated(self) -> bool:
        return self.stored.based_on < self.context.reader.policies.newest.version

    def save(self, text: str, based_on: int | None = None) -> None:
        version = self.stored.based_on if based_on is None else based_on
        save_draft(self.context.reader.ledger, session.principal(self.author), text, version)

    def discard(self) -> None:
        discard_draft(self.context.reader.ledger, session.principal(self.author), self.stored.text)


def open_draft(context: PageContext) -> OpenDraft | None:
    """Draws whose draft it is. Returns None until someone with no login has typed a name."""
    with st.container(horizontal=True, vertical_alignment="bottom", key="policy-author"):
        author = ask_author(context.principal).strip()
        if not author:
            markup.notice("info", "Type your name and press Enter. Your draft is kept under that name.")
            return None
        principal = session.principal(author)
        try:
            stored = read_draft(context.reader.ledger, principal)
        except BadInput as error:
            markup.notice("warning", markup.sentence(str(error)))
            return None
        origin = f"version {stored.based_on}" if stored.based_on else "the usual settings, with no names"
        saved = f"It was last saved at {moment(context, stored.saved_ms)}. " if stored.saved_ms else ""
        markup.remark(f"Your draft starts from {origin}. {saved}It has no effect until it is put in force.")
    try:
        return OpenDraft(context, author, stored, check_policy(principal, stored.text, DRAFT))
    except BadInput as error:
        return OpenDraft(context, author, stored, error)


def draw_outdated(draft: OpenDraft) -> None:
    """Someone has applied a version since the draft began, and the draft lacks its changes."""
    context, newest = draft.context, draft.context.reader.policies.newest.version
    markup.notice(
        "warning",
        f"Version {newest} was recorded after you began this draft, which would undo the changes below.",
        ["Discard the draft to start from the newest version, or keep it and add what should stay."],
    )
    for version in range(draft.stored.based_on + 1, newest + 1):
        changes = context.report("policy-rules", version=version).table("changed_rules")
        draw_table(context, changes, name=f"since-{version}")

    def keep(text: str) -> OutcomeMessage:
        draft.save(text, newest)
        return OutcomeMessage(
            "info", f"Your draft is now compared with version {newest}. Its text is the same."
        )

    st.button("Keep my draft", f"policy-keep-{newest}", on_click=OUTCOME.of(keep), args=(draft.stored.text,))


def draw_discard(draft: OpenDraft) -> None:
    form = ReviewedForm[str](f"policy-discard-{draft.digest}")

    def review(_: bool) -> ReviewedAction[str]:
        return ReviewedAction(draft.digest, "Discard your draft?", ["Your changes cannot be brought back."])

    def discard(_: str) -> OutcomeMessage:
        draft.discard()
        return OutcomeMessage("info", "Your draft was discarded.")

    form.submit("Discard my draft", review)
    form.draw_outcome(draft.context, review, "Yes, discard it", OUTCOME.of(discard))
