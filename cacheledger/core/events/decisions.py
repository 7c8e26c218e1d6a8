"""The events of an enforcing engine: its decisions, its acknowledgements and the progress of purges."""

from typing import Annotated, Literal

from msgspec import Meta

from cacheledger.core.events.values import MAX_SEGMENTS, BaseEvent, Count, FrozenValue, Instant, Name, Tier
from cacheledger.core.scopes import Sensitivity

RestrictionCause = Literal[
    "no_context",
    "widening",
    "stale_controls",
    "fault",
    "missing_id",
    "scope_none",
    "no_lifetime",
    "other_owner",
    "secret",
    "credential",
    "residency",
    "tier",
    "kill_switch",
    "exposure_limit",
    "cold_slice",
]


class SegmentRestriction(FrozenValue, frozen=True):
    """Why a segment, and therefore all that follow it, could be neither reused nor stored."""

    segment: Count
    cause: RestrictionCause
    control: Count | None = None
    """The id of the kill switch that caused it."""
    rule: Name | None = None
    """The rule that detected a credential in the segment."""
    owner: Name | None = None
    sensitivity: Sensitivity | None = None


class KeyFork(FrozenValue, frozen=True):
    """The cache key forks at the start of this segment."""

    segment: Count
    expires_at: Instant | None = None
    purge: Count | None = None
    """The newest purge that made older state of this segment unreachable."""


class UnstoredTokens(FrozenValue, frozen=True):
    """Prompt tokens that reached the engine, but that no store event will report."""

    owner: Name | None
    sensitivity: Sensitivity
    tokens: Count = 0


class DecisionEvent(BaseEvent, tag="decision"):
    """What an enforcing engine decided for a request. A refused request has this event, but no hit."""

    request: Name
    entity: Name | None
    outcome: Literal["cached", "partly_cached", "uncached", "refused"]
    policy_version: Count = 0
    controls_version: Count | None = None
    forks: Annotated[tuple[KeyFork, ...], Meta(max_length=MAX_SEGMENTS + 1)] = ()
    restrictions: Annotated[tuple[SegmentRestriction, ...], Meta(max_length=64)] = ()
    """The first restriction of each cause, in the prompt's order."""
    unstored: Annotated[tuple[UnstoredTokens, ...], Meta(max_length=MAX_SEGMENTS + 1)] = ()
    unconfirmed_since: Instant | None = None
    """Set in the grace period of an outage: when the ledger last confirmed the controls."""


class Acknowledgement(BaseEvent, tag="acknowledgement"):
    """Every request that this replica admits from now on is decided under this version of the controls."""

    version: Count


class PurgeProgress(BaseEvent, tag="purged"):
    """The progress of a purge on this replica, in tokens by tier. It is complete when nothing remains."""

    purge: Count
    evicted: dict[Tier, Count]
    remaining: dict[Tier, Count]
    in_flight: Count = 0
    """Requests admitted before the purge that may still store what it covers."""
    unobserved: bool = False
    """The tracker missed some of the cache's events, so more may remain."""
