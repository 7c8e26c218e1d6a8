"""The services that check, apply and show a policy."""

from typing import NamedTuple

from cacheledger.core.entries import PolicyApplied
from cacheledger.core.errors import NotFound
from cacheledger.core.policy.model import Policy, PolicyHistory
from cacheledger.core.policy.parser import parse_policy
from cacheledger.core.times import format_instant
from ledger.access import Principal
from ledger.ledger import Ledger
from ledger.services.controls.publisher import try_to_publish
from ledger.services.transaction import validate_author


class CheckedPolicy(NamedTuple):
    policy: Policy
    effective_ms: int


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


def apply_policy(ledger: Ledger, principal: Principal, text: str, source: str) -> ApplyPolicyResult:
    """Records the next version, unless the newest already says the same, and sends it to the engines."""
    principal.require("compliance", None)
    before = ledger.policies()
    version = ledger.apply_policy(text, source, validate_author(principal.author)).version
    stored, is_new = read_policy(ledger, principal, version), version > len(before.versions)
    warning = _backdating_warning(ledger, stored, before) if is_new else None
    return ApplyPolicyResult(
        version, stored.effective_ms, try_to_publish(ledger), stored.applied_ms, is_new, warning
    )


def _backdating_warning(ledger: Ledger, stored: StoredPolicy, before: PolicyHistory) -> str | None:
    effective = stored.effective_ms
    if effective >= stored.applied_ms:
        return None
    if not before.versions and all(boot.last_at < effective for boot in ledger.boots()):
        return None
    same = [each.version for each in before.versions if each.effective == effective]
    return (
        f"version {stored.version} is backdated: it was applied at {format_instant(stored.applied_ms)}, but "
        f"its `effective` is {format_instant(effective)}{f', as in version {same[-1]}' if same else ''}. "
        "Recorded verdicts stay as they are. Events since that date which arrive late, and the ledger's own "
        "residency, are judged by the new version"
    )


def read_policy(ledger: Ledger, principal: Principal, version: int | None = None) -> StoredPolicy:
    """A version as it was applied, by default the one in force. Its text concerns every entity."""
    principal.require("compliance", None)
    wanted = ledger.policies().at(ledger.clock.now_ms()).version if version is None else version
    for each in ledger.admin_actions(PolicyApplied):
        if each.act.version == wanted:
            return StoredPolicy(wanted, each.act.effective, each.at, each.author, each.act.text)
    if version is None:
        raise NotFound("no policy is in force; see `cacheledger policy apply`")
    raise NotFound(f"there is no policy version {version}")
