"""What only an enforcing engine reports: its decisions, and its answers to the controls."""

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
    """Why a segment, and so all after it, could be neither reused nor stored."""

    segment: Count
    cause: RestrictionCause
    control: Count | None = None
    """The id of the switch that did it."""
    rule: Name | None = None
    """The detector's rule that took the segment for a credential."""
    owner: Name | None = None
    sensitivity: Sensitivity | None = None


class KeyFork(FrozenValue, frozen=True):
    """The cache key forks at the start of this segment."""

    segment: Count
    expires_at: Instant | None = None
    purge: Count | None = None
    """The newest purge that put older state of this segment out of reach."""


class UnstoredTokens(FrozenValue, frozen=True):
    """Prompt tokens that reached the engine, and of which no store will tell."""

    owner: Name | None
    sensitivity: Sensitivity
    tokens: Count = 0


class DecisionEvent(BaseEvent, tag="decision"):
    """What an enforcing engine decided for a request, once. A refused request has this and no hit."""

    request: Name
    entity: Name | None
    outcome: Literal["cached", "partly_cached", "uncached", "refused"]
    policy_version: Count = 0
    controls_version: Count | None = None
    forks: Annotated[tuple[KeyFork, ...], Meta(max_length=MAX_SEGMENTS + 1)] = ()
    restrictions: Annotated[tuple[SegmentRestriction, ...], Meta(max_length=64)] = ()
    """The first of each cause, in the prompt's order."""
    unstored: Annotated[tuple[UnstoredTokens, ...], Meta(max_length=MAX_SEGMENTS + 1)] = ()


class Acknowledgement(BaseEvent, tag="acknowledgement"):
    """Every request that this replica admits from now on is decided under this version of the controls."""

    version: Count


class PurgeProgress(BaseEvent, tag="purged"):
    """How far a purge has come on this replica, by tier. It is complete when nothing remains."""

    purge: Count
    evicted: dict[Tier, Count]
    remaining: dict[Tier, Count]
    in_flight: Count = 0
    """Requests admitted before the purge that may still store what it covers."""
    unobserved: bool = False
    """The tracker has lost sight of part of the cache, so more may remain."""
