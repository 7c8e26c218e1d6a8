"""The policy and the controls, as the ledger last signed them, for engines and applications."""

import logging
from collections.abc import Callable
from typing import NamedTuple

from cacheledger.core.controls import Controls
from cacheledger.core.enforcement.targets import ActiveControls
from cacheledger.core.errors import BadInput
from cacheledger.core.policy.model import PolicyHistory, PolicyVersion
from cacheledger.core.policy.parser import parse_policy
from cacheledger.transport.controls.receiver import ControlsState

logger = logging.getLogger("cacheledger")


class _ParsedControls(NamedTuple):
    controls: Controls | None
    policies: PolicyHistory
    in_force: ActiveControls | None


class SignedPolicy:
    def __init__(self, state: Callable[[], ControlsState] = ControlsState) -> None:
        self._state = state
        self._adopted = _ParsedControls(None, PolicyHistory(), None)

    def at(self, now: int) -> tuple[PolicyVersion, ActiveControls | None]:
        """Controls that are absent, stale or unreadable are None. Their last policy still holds.

        The policy's version is 0 while the ledger has signed none that is in force.
        """
        state, adopted = self._state(), self._adopted
        if state.controls is not None and state.controls is not adopted.controls:
            adopted = self._adopted = _parse_controls(state.controls, adopted.policies)
        version = adopted.policies.at(now)
        fresh = state.fresh(now, version.policy.enforcement.stale_after_s)
        return version, adopted.in_force if fresh else None


def _parse_controls(controls: Controls, earlier: PolicyHistory) -> _ParsedControls:
    try:
        parsed = [(each.version, *parse_policy(each.text)) for each in controls.policies]
    except BadInput as error:
        logger.error("cacheledger: cannot read the signed policy, so enforce mode shares nothing. %s", error)
        return _ParsedControls(controls, earlier, None)
    versions = (PolicyVersion(version, effective, policy) for version, policy, effective in parsed)
    return _ParsedControls(controls, PolicyHistory(versions), ActiveControls(controls))
