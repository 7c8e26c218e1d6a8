"""The acts that change the controls. A control's id is the index of its act in the admin log."""

from typing import Literal

from cacheledger.core.entries import AdminAction
from cacheledger.core.events import FrozenValue, SegmentType


class LoggedTarget(FrozenValue, frozen=True):
    """A target as the log holds it: people and documents by vault handle, and no conversation's name."""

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
        return self.people + self.documents


class RuleTrigger(FrozenValue, frozen=True):
    """The rule that acted, where no person did."""

    cause: Literal["finding_rate", "exposure_limit", "budget"]
    rule: str
    needs: Literal["revalidation", "consent"] | None = None
    """What ends the switch of an exposure limit."""


class TargetedAction(AdminAction, frozen=True, kw_only=True):
    """Where the aim names a person, document or conversation, the reason is sealed under their keys."""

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


class PurgeClosed(TargetedAction, frozen=True, kw_only=True, tag="purge_closed"):
    """Engines are no longer told of the purge."""

    purge: int
    abandoned: bool = False
    """An operator gave up on engines that had not reported."""


class Revalidated(TargetedAction, frozen=True, kw_only=True, tag="revalidation"):
    """Exposure limits count afresh for the aim's people or documents."""

    basis: Literal["revalidation", "consent"]
