"""The reasons for which a valid change of policy is refused."""

from cacheledger.core.errors import BadInput, Forbidden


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
