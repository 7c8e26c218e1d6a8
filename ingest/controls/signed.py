"""The policy and the controls, as the ledger last signed them, for engines and applications."""

import logging
from collections.abc import Callable
from typing import NamedTuple

from ingest.controls.receiving import State
from ledger.core.controls import Controls
from ledger.core.enforcing.targets import InForce
from ledger.core.errors import BadInput
from ledger.core.policy.model import PolicyHistory, PolicyVersion
from ledger.core.policy.parsing import parse_policy

logger = logging.getLogger("cacheledger")


class _Adopted(NamedTuple):
    controls: Controls | None
    policies: PolicyHistory
    in_force: InForce | None


class Signed:
    def __init__(self, state: Callable[[], State] = State) -> None:
        self._state = state
        self._adopted = _Adopted(None, PolicyHistory(), None)

    def at(self, now: int) -> tuple[PolicyVersion, InForce | None]:
        """Controls that are absent, stale or unreadable are None. Their last policy still holds.

        The policy's version is 0 while the ledger has signed none that is in force.
        """
        state, adopted = self._state(), self._adopted
        if state.controls is not None and state.controls is not adopted.controls:
            adopted = self._adopted = _adopt(state.controls, adopted.policies)
        version = adopted.policies.at(now)
        fresh = state.fresh(now, version.policy.enforcement.stale_after_s)
        return version, adopted.in_force if fresh else None


def _adopt(controls: Controls, earlier: PolicyHistory) -> _Adopted:
    try:
        parsed = [(each.version, *parse_policy(each.text)) for each in controls.policies]
    except BadInput as error:
        logger.error("cacheledger: cannot read the signed policy, so enforce mode shares nothing. %s", error)
        return _Adopted(controls, earlier, None)
    versions = (PolicyVersion(version, effective, policy) for version, policy, effective in parsed)
    return _Adopted(controls, PolicyHistory(versions), InForce(controls))
