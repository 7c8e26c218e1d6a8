"""The admin actions by which a change of policy gets a second person's approval, and its refusals."""

from cacheledger.core.entries import AdminAction
from cacheledger.core.errors import BadInput, Forbidden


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


class ApprovalRequired(Forbidden):
    def __init__(self) -> None:
        super().__init__("the policy requires a second person's approval of each change; propose it instead")


class OutdatedPolicy(BadInput):
    def __init__(self, based_on: int, newest: int) -> None:
        origin = f"is based on version {based_on}" if based_on else "was begun when there was no policy"
        super().__init__(
            f"this change {origin}, but the newest version is {newest}, and it could undo what that changed; "
            "make the change again on the newest version"
        )
