"""Makes the admin action for the next version of the policy."""

from typing import NamedTuple

from sqlalchemy import Connection

from cacheledger.core.controls_size import encoded_bytes, policies_to_send, require_room
from cacheledger.core.entries import PolicyApplied
from cacheledger.core.policy.changes import OutdatedPolicy
from cacheledger.core.policy.model import Policy, PolicyVersion
from cacheledger.core.policy.parser import parse_policy
from ledger.store import admin_log
from ledger.store.policy_text import without_setting


class CandidatePolicy(NamedTuple):
    """A valid text that is not yet a version."""

    text: str
    engine_text: str
    policy: Policy
    effective: int

    def repeats(self, version: PolicyVersion) -> bool:
        return (version.policy, version.effective) == (self.policy, self.effective)


def read_candidate(text: str, source: str) -> CandidatePolicy:
    """Raises BadInput that names `source`. It is slow for a long text, so call it before taking a lock."""
    policy, effective = parse_policy(text, source)
    # An engine refuses a policy with a setting that it does not know, and no engine needs this one.
    return CandidatePolicy(text, without_setting(text, "require_approval"), policy, effective)


def next_version(
    connection: Connection, candidate: CandidatePolicy, based_on: int | None, now: int
) -> PolicyApplied:
    """Raises unless the engines can be sent it, and `based_on`, if it is given, is the newest version."""
    earlier = [each.act for each in admin_log.read(connection, PolicyApplied)]
    if based_on is not None and based_on != len(earlier):
        raise OutdatedPolicy(based_on, len(earlier))
    text, engine_text = candidate.text, candidate.engine_text
    applied = PolicyApplied(
        len(earlier) + 1, candidate.effective, text, None if engine_text == text else engine_text
    )
    require_room("policies", encoded_bytes(policies_to_send([*earlier, applied], now)))
    return applied
