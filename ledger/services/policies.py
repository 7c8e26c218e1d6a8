"""The services that check, apply and show a policy."""

from typing import NamedTuple

from cacheledger.core.entries import PolicyApplied
from cacheledger.core.errors import BadInput, NotFound
from cacheledger.core.policy.model import Policy, PolicyHistory
from cacheledger.core.policy.parser import parse_policy
from cacheledger.core.times import format_instant, to_datetime
from ledger.access import Principal
from ledger.ledger import Ledger
from ledger.services.controls.publisher import try_to_publish
from ledger.services.policy_editing import with_effective
from ledger.services.transaction import validate_author
from ledger.store.policy_versions import next_version, read_candidate

BACKDATING_EFFECT = (
    "Recorded verdicts stay as they are. Events since that date which arrive late, and the place where the "
    "ledger itself is kept, are judged by the new version"
)


class CheckedPolicy(NamedTuple):
    policy: Policy
    effective_ms: int


class PolicyPreview(NamedTuple):
    version: int
    effective_ms: int
    needs_approval: bool
    is_backdated: bool
    """Whether its date lies before an earlier version's end, or before recorded events."""
    displaced: tuple[int, ...]
    """The scheduled versions that would never come into force."""


class ApplyPolicyResult(NamedTuple):
    version: int
    effective_ms: int
    publish_error: str | None
    applied_ms: int
    is_new: bool
    """False if the newest version already said the same, so that nothing was recorded."""
    warning: str | None
    """Set if the version is backdated over an earlier one, or over recorded events."""


class StoredPolicy(NamedTuple):
    version: int
    effective_ms: int
    applied_ms: int
    author: str
    text: str


def check_policy(principal: Principal, text: str, source: str) -> CheckedPolicy:
    """Parses a draft, which needs no ledger. Raises BadInput that names `source` and what is wrong."""
    principal.viewer("compliance")
    return CheckedPolicy(*parse_policy(text, source))


def preview_policy(
    ledger: Ledger,
    principal: Principal,
    text: str,
    source: str,
    *,
    based_on: int | None = None,
    at_once: bool = False,
) -> PolicyPreview:
    """What applying or proposing the text would do. Raises BadInput if it would change nothing."""
    principal.require("compliance", None)
    history, now = ledger.policies(), ledger.clock.now_ms()
    candidate = read_candidate(dated_text(text, source, now if at_once else None), source)
    with ledger.database.reading() as connection:
        version = next_version(connection, candidate, based_on, now).version
    newest = history.newest
    in_force_already = at_once and 0 <= newest.effective <= now and newest.policy == candidate.policy
    if in_force_already or candidate.repeats(newest):
        raise BadInput(f"{source} has the same rules as version {newest.version}, so nothing would change")
    effective = candidate.effective
    return PolicyPreview(
        version,
        effective,
        history.requires_approval(now),
        not at_once and _is_backdated(ledger, history, effective, now),
        tuple(each.version for each in history.scheduled(now) if each.effective >= effective),
    )


def apply_policy(
    ledger: Ledger,
    principal: Principal,
    text: str,
    source: str,
    *,
    based_on: int | None = None,
    at_once: bool = False,
) -> ApplyPolicyResult:
    """Records the next version, unless the newest already says the same, and sends it to the engines.

    `based_on` is the version that the text was edited from, which must still be the newest. With `at_once`,
    the text's date is replaced by the present moment. Raises ApprovalRequired if the policy requires that.
    """
    principal.require("compliance", None)
    author, before = validate_author(principal.author), ledger.policies()
    text = dated_text(text, source, ledger.clock.now_ms() if at_once else None)
    version = ledger.apply_policy(text, source, author, based_on).version
    return publish_version(ledger, principal, version, before, at_once)


def dated_text(text: str, source: str, effective_ms: int | None) -> str:
    """The text with that time as its `effective`, or as it is if there is none."""
    return text if effective_ms is None else with_effective(text, source, to_datetime(effective_ms))


def publish_version(
    ledger: Ledger, principal: Principal, version: int, before: PolicyHistory, at_once: bool
) -> ApplyPolicyResult:
    """The last step of applying or approving. `before` is the history without the version, if it is new."""
    stored, is_new = read_policy(ledger, principal, version), version > len(before.versions)
    warning = _backdating_warning(ledger, stored, before) if is_new and not at_once else None
    return ApplyPolicyResult(
        version, stored.effective_ms, try_to_publish(ledger), stored.applied_ms, is_new, warning
    )


def _is_backdated(ledger: Ledger, before: PolicyHistory, effective: int, applied: int) -> bool:
    if effective >= applied:
        return False
    return bool(before.versions) or any(boot.last_at >= effective for boot in ledger.boots())


def _backdating_warning(ledger: Ledger, stored: StoredPolicy, before: PolicyHistory) -> str | None:
    effective = stored.effective_ms
    if not _is_backdated(ledger, before, effective, stored.applied_ms):
        return None
    same = [each.version for each in before.versions if each.effective == effective]
    return (
        f"version {stored.version} is backdated: it was applied at {format_instant(stored.applied_ms)}, but "
        f"its `effective` is {format_instant(effective)}{f', as in version {same[-1]}' if same else ''}. "
        f"{BACKDATING_EFFECT}"
    )


def read_policy(ledger: Ledger, principal: Principal, version: int | None = None) -> StoredPolicy:
    """A version as it was applied, by default the one in force. Its text concerns every entity."""
    principal.require("compliance", None)
    wanted = ledger.policies().at(ledger.clock.now_ms()).version if version is None else version
    for each in ledger.admin_actions(PolicyApplied):
        if each.act.version == wanted:
            author = each.act.proposed_by or each.author
            return StoredPolicy(wanted, each.act.effective, each.at, author, each.act.text)
    if version is None:
        raise NotFound("no policy is in force")
    raise NotFound(f"there is no policy version {version}")
