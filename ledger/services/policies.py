"""The services that check, apply and show a policy."""

from typing import NamedTuple

from cacheledger.core.entries import PolicyApplied
from cacheledger.core.errors import NotFound
from cacheledger.core.policy.model import Policy
from cacheledger.core.policy.parser import parse_policy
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
    applied = ledger.apply_policy(text, source, validate_author(principal.author))
    return ApplyPolicyResult(applied.version, applied.effective, try_to_publish(ledger))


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
