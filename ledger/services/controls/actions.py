"""The admin actions that change the controls. A control's id is the index of its action in the admin log."""

from typing import Literal

from cacheledger.core.entries import AdminAction
from cacheledger.core.events import FrozenValue, SegmentType


class LoggedTarget(FrozenValue, frozen=True):
    """A target as the admin log holds it: people and documents by vault handle, and no conversation id."""

    engine: str | None = None
    model: str | None = None
    entity: str | None = None
    project: str | None = None
    type: SegmentType | None = None
    people: tuple[str, ...] = ()
    documents: tuple[str, ...] = ()
    conversation: bool = False

    @property
    def holders(self) -> tuple[str, ...]:
        """The vault handles of the people and documents that it names."""
        return self.people + self.documents


class RuleTrigger(FrozenValue, frozen=True):
    """The rule that added a control automatically."""

    cause: Literal["finding_rate", "exposure_limit", "budget", "retirement"]
    rule: str
    needs: Literal["revalidation", "consent"] | None = None
    """What ends the switch of an exposure limit."""


class TargetedAction(AdminAction, frozen=True, kw_only=True):
    """An action with a target (`aim`) and a reason.

    If the target names a person, document or conversation, the reason is in `sealed`, under their keys.
    """

    aim: LoggedTarget
    reason: str | None = None
    sealed: bytes | None = None


class ReusePaused(TargetedAction, frozen=True, kw_only=True, tag="switch_off"):
    trip: RuleTrigger | None = None


class ReuseResumed(TargetedAction, frozen=True, kw_only=True, tag="switch_on"):
    switch: int


class PurgeRequested(TargetedAction, frozen=True, kw_only=True, tag="purge"):
    flush: bool = False
    trip: RuleTrigger | None = None
    last_start: int = 0
    """When the newest known engine run began. That was before this action, whatever the clocks say."""


class PurgeClosed(TargetedAction, frozen=True, kw_only=True, tag="purge_closed"):
    """The purge is no longer sent to engines."""

    purge: int
    abandoned: bool = False
    """An operator gave up on engines that had not reported."""
    last_start: int = 0


class PublicPromptApproved(TargetedAction, frozen=True, kw_only=True, tag="public_prompt"):
    """It holds no content, since the log could never forget a text that was approved by mistake."""

    name: str
    digest: str
    length: int
    tools: bool = False


class PublicPromptRemoved(TargetedAction, frozen=True, kw_only=True, tag="public_prompt_removed"):
    approval: int
    name: str
    digest: str


class ApiKeyCreated(TargetedAction, frozen=True, kw_only=True, tag="api_key"):
    """The key belongs to the target's entity and project, or else to the gateway."""

    digest: str
    gateway: str | None = None
    name: str | None = None


class ApiKeyRevoked(TargetedAction, frozen=True, kw_only=True, tag="api_key_revoked"):
    key: int
    digest: str
    gateway: str | None = None


class Revalidated(TargetedAction, frozen=True, kw_only=True, tag="revalidation"):
    """Exposure limits count from zero again for the target's people or documents."""

    basis: Literal["revalidation", "consent"]
