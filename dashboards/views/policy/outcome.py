"""What the page says before and after a version is put in force, directly or by an approval."""

from collections.abc import Iterator

from cacheledger.core.policy.model import Policy
from dashboards.components import url
from dashboards.components.action_outcome import ActionOutcome, OutcomeMessage, sent_to_engines
from dashboards.components.page_context import PageContext
from ledger.services.policies import BACKDATING_EFFECT, ApplyPolicyResult, PolicyPreview

OUTCOME = ActionOutcome("policy")


def moment(context: PageContext, at: int) -> str:
    return f"{context.time(at)} {context.zone.key}"


def consequences(context: PageContext, preview: PolicyPreview, policy: Policy) -> Iterator[str]:
    """What the reader should know before confirming, beyond the changed rules."""
    if preview.is_backdated:
        yield f"This date is in the past, so the version is backdated. {BACKDATING_EFFECT}."
    for version in preview.displaced:
        yield f"Version {version} is scheduled for that date or later. It will never come into force."
    required = context.reader.policies.requires_approval(context.reader.now)
    if policy.require_approval and not required:
        yield (
            "From the moment that you confirm, no one person can change the policy. Make sure that a second "
            "person has the compliance right for all entities."
        )
    elif required and not policy.require_approval:
        yield "Once this version is in force, one person alone can change the policy."


def show_new_version(context: PageContext, result: ApplyPolicyResult) -> OutcomeMessage:
    """Opens the version's rules, which say whether each engine has it."""
    url.set_value("tab", "rules")
    url.set_value("version", str(result.version))
    state = "is in force from" if result.effective_ms <= result.applied_ms else "is scheduled for"
    done = f"Version {result.version} {state} {moment(context, result.effective_ms)}."
    more = [] if result.is_new else ["It already said the same, so nothing new was recorded."]
    return sent_to_engines(context.reader.ledger, done, result.publish_error, *more)
