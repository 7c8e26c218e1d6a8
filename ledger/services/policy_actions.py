"""The admin actions by which a change of policy gets a second person's approval."""

from cacheledger.core.entries import AdminAction


class PolicyProposed(AdminAction, frozen=True, tag="policy_proposed"):
    """The index of its entry is the proposal's id."""

    text: str
    based_on: int
    """The newest version at the time. The proposal can be approved only while that is still the newest."""
    reason: str
    at_once: bool = False
    """It takes effect when it is approved, whatever the date in its text."""


class PolicyApproved(AdminAction, frozen=True, tag="policy_approved"):
    proposal: int
    version: int


class PolicyRejected(AdminAction, frozen=True, tag="policy_rejected"):
    proposal: int
    reason: str


class PolicyWithdrawn(AdminAction, frozen=True, tag="policy_withdrawn"):
    proposal: int
    reason: str
