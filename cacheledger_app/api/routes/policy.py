"""The policy, and the prompts that every entity may share."""

from datetime import datetime
from typing import Annotated

from fastapi import Path
from pydantic import BaseModel, Field

from cacheledger.core.times import to_datetime
from cacheledger_app.api.report_bodies import PolicyText
from cacheledger_app.api.routing import (
    CallingPerson,
    CallingPrincipal,
    EntryId,
    LongText,
    ReasonBody,
    Recorded,
    RecordedControl,
    RequestBody,
    ServedLedger,
    ShortText,
    action_router,
    query_router,
)
from ledger.services import policies, policy_proposals, public_prompts

ROUTERS = actions, queries = action_router("policy"), query_router("policy")

_SOURCE = "the policy"


class PolicyBody(RequestBody):
    text: PolicyText


class PolicyChangeBody(PolicyBody):
    based_on: int | None = Field(None, ge=0, lt=2**31, description="Refuse it unless this version is newest.")
    at_once: bool = Field(False, description="In force from when it is recorded, whatever its `effective`.")


class ProposalBody(PolicyChangeBody, ReasonBody):
    pass


class PromptBody(RequestBody):
    name: ShortText
    content: str = Field(max_length=public_prompts.MAX_PROMPT_BYTES, description="A text, or tools in JSON.")
    reason: LongText | None = None


class PromptRemovalBody(RequestBody):
    prompt: ShortText = Field(description="Its name or id.")
    reason: LongText | None = None


class ValidPolicy(BaseModel):
    effective: datetime


class PolicyVersionText(ValidPolicy):
    version: int
    applied: datetime
    author: str
    text: str


class PolicyChangePreview(ValidPolicy):
    version: int
    needs_approval: bool
    is_backdated: bool


class ProposalText(BaseModel):
    author: str
    proposed: datetime
    status: str
    reason: str
    text: str


class RecordedPolicy(ValidPolicy):
    version: int
    is_new: bool = Field(description="False if the newest version said the same, so nothing was recorded.")
    warning: str | None
    publish_error: str | None


class RecordedPrompt(RecordedControl):
    is_new: bool = Field(description="False if it was already approved, so nothing was recorded.")


@queries.post("/policy/check")
def check_policy(principal: CallingPrincipal, body: PolicyBody) -> ValidPolicy:
    """Say what is wrong with a policy, as a 422. The report `policy-dry-run` says what it would change."""
    return ValidPolicy(
        effective=to_datetime(policies.check_policy(principal, body.text, _SOURCE).effective_ms)
    )


@queries.get("/policy")
def show_policy(ledger: ServedLedger, principal: CallingPrincipal) -> PolicyVersionText:
    """The version that is in force now."""
    return _version_text(policies.read_policy(ledger, principal))


@queries.get("/policy/versions/{version}")
def show_policy_version(
    ledger: ServedLedger, principal: CallingPrincipal, version: Annotated[int, Path(ge=1, lt=2**31)]
) -> PolicyVersionText:
    """A version as it was applied."""
    return _version_text(policies.read_policy(ledger, principal, version))


@queries.post("/policy/preview")
def preview_policy(
    ledger: ServedLedger, principal: CallingPrincipal, body: PolicyChangeBody
) -> PolicyChangePreview:
    """Which version a policy would become, from when, and whether a second person must approve it."""
    preview = policies.preview_policy(ledger, principal, source=_SOURCE, **body.model_dump())
    return PolicyChangePreview(effective=to_datetime(preview.effective_ms), **preview._asdict())


@actions.post("/policy/versions")
def apply_policy(ledger: ServedLedger, principal: CallingPrincipal, body: PolicyChangeBody) -> RecordedPolicy:
    """Record a policy as the next version. It is refused where a second person must approve."""
    return _recorded(policies.apply_policy(ledger, principal, source=_SOURCE, **body.model_dump()))


@actions.post("/policy/proposals")
def propose_policy(ledger: ServedLedger, principal: CallingPerson, body: ProposalBody) -> Recorded:
    """Put a policy forward for a second person's approval."""
    return Recorded(
        entry=policy_proposals.propose_policy(ledger, principal, source=_SOURCE, **body.model_dump())
    )


@queries.get("/policy/proposals/{proposal}")
def show_proposal(ledger: ServedLedger, principal: CallingPrincipal, proposal: EntryId) -> ProposalText:
    """A proposal's text. The report `policy-proposals` lists them, and says what one would change."""
    found = policy_proposals.read_proposal(ledger, principal, proposal)
    return ProposalText(
        author=found.author,
        proposed=to_datetime(found.proposed_ms),
        status=found.status,
        reason=found.action.reason,
        text=found.action.text,
    )


@actions.post("/policy/proposals/{proposal}/approve")
def approve_proposal(ledger: ServedLedger, principal: CallingPerson, proposal: EntryId) -> RecordedPolicy:
    """Make someone else's proposal the next version. A token counts as the person who issued it."""
    return _recorded(policy_proposals.approve_proposal(ledger, principal, proposal))


@actions.post("/policy/proposals/{proposal}/reject")
def reject_proposal(
    ledger: ServedLedger, principal: CallingPrincipal, proposal: EntryId, body: ReasonBody
) -> Recorded:
    """Turn down someone else's proposal."""
    return Recorded(entry=policy_proposals.reject_proposal(ledger, principal, proposal, body.reason))


@actions.post("/policy/proposals/{proposal}/withdraw")
def withdraw_proposal(
    ledger: ServedLedger, principal: CallingPrincipal, proposal: EntryId, body: ReasonBody
) -> Recorded:
    """Take back your own proposal."""
    return Recorded(entry=policy_proposals.withdraw_proposal(ledger, principal, proposal, body.reason))


@actions.post("/public-prompts")
def approve_public_prompt(
    ledger: ServedLedger, principal: CallingPrincipal, body: PromptBody
) -> RecordedPrompt:
    """Let every entity share the cached state of a text or tool set. Only its digest and length are kept."""
    approval = public_prompts.approve_public_prompt(ledger, principal, body.name, body.content, body.reason)
    return RecordedPrompt(entry=approval.entry, is_new=approval.new, publish_error=approval.publish_error)


@actions.post("/public-prompts/remove")
def remove_public_prompt(
    ledger: ServedLedger, principal: CallingPrincipal, body: PromptRemovalBody
) -> RecordedControl:
    """End an approval, so that the text or tool set is private again."""
    result = public_prompts.remove_public_prompt(ledger, principal, body.prompt, body.reason)
    return RecordedControl(**result._asdict())


def _version_text(stored: policies.StoredPolicy) -> PolicyVersionText:
    effective, applied = to_datetime(stored.effective_ms), to_datetime(stored.applied_ms)
    return PolicyVersionText(
        version=stored.version, effective=effective, applied=applied, author=stored.author, text=stored.text
    )


def _recorded(result: policies.ApplyPolicyResult) -> RecordedPolicy:
    return RecordedPolicy(effective=to_datetime(result.effective_ms), **result._asdict())
