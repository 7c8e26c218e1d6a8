"""The policy and the controls, as the ledger last signed them, for engines and applications."""

import logging
from collections.abc import Callable
from copy import copy
from typing import NamedTuple

from cacheledger.core.controls import Controls, ControlsStatus
from cacheledger.core.enforcement.targets import ActiveControls
from cacheledger.core.errors import BadInput
from cacheledger.core.policy.model import PolicyHistory, PolicyVersion
from cacheledger.core.policy.parser import parse_policy
from cacheledger.core.public_prompts import NO_PUBLIC_PROMPTS, PublicPromptIndex
from cacheledger.transport.controls.receiver import ControlsState

logger = logging.getLogger("cacheledger")


class _ParsedControls(NamedTuple):
    controls: Controls | None
    policies: PolicyHistory
    active: ActiveControls | None


class SignedPolicy:
    """Parses each version of the received controls once, and says which policy and controls apply."""

    def __init__(self, state: Callable[[], ControlsState] = ControlsState) -> None:
        self._state = state
        self._parsed = _ParsedControls(None, PolicyHistory(), None)

    def at(self, now: int) -> tuple[PolicyVersion, ActiveControls | None]:
        """Returns the policy version in force at `now`, and the active controls.

        The controls are None if they are absent, stale or unreadable, and the last policy received then still
        applies. In the policy's grace period they are marked as unconfirmed. The version number is 0 until a
        policy that the ledger signed is in force.
        """
        state, parsed = self._state(), self._parsed
        if state.controls is not None and state.controls is not parsed.controls:
            parsed = self._parsed = _parse_controls(state.controls, parsed.policies)
        version = parsed.policies.at(now)
        settings = version.policy.enforcement
        if parsed.active is None or state.fresh(now, settings.stale_after_s):
            return version, parsed.active
        if not state.in_grace(now, settings.stale_after_s + settings.outage_grace_s):
            return version, None
        unconfirmed = copy(parsed.active)
        unconfirmed.unconfirmed_since = state.renewed_at
        return version, unconfirmed

    @property
    def public_prompts(self) -> PublicPromptIndex:
        """The approvals as of the last call of `at`. Like the policy, they still apply when stale."""
        active = self._parsed.active
        return active.public_prompts if active else NO_PUBLIC_PROMPTS

    @property
    def last_controls(self) -> Controls | None:
        """The newest controls that were received, however old they are."""
        return self._state().controls

    def status(self, now: int) -> ControlsStatus:
        _, active = self.at(now)
        return "stale" if active is None else "grace" if active.unconfirmed_since else "fresh"


def _parse_controls(controls: Controls, earlier: PolicyHistory) -> _ParsedControls:
    try:
        policies = [(each.version, *parse_policy(each.text)) for each in controls.policies]
    except BadInput as error:
        logger.error("cacheledger: cannot read the signed policy, so enforce mode shares nothing. %s", error)
        return _ParsedControls(controls, earlier, None)
    versions = (PolicyVersion(version, effective, policy) for version, policy, effective in policies)
    return _ParsedControls(controls, PolicyHistory(versions), ActiveControls(controls))
