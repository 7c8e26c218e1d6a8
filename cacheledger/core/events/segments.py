"""The events in the life of a segment's cached state: it is stored, reused or exposed, and evicted."""

from typing import Literal

from cacheledger.core.events.values import BaseEvent, Count, Instant, Name, SegmentLabels, Tier
from cacheledger.core.scopes import Scope

EvictionCause = Literal["pressure", "flush", "expiry", "purge", "restart"]


class Reuse(BaseEvent, tag="reuse"):
    """Tokens `start` to `start + tokens` of a request's segment, served from cache.

    The labels are the writer's. A request's reuses and exposures together sum to its cached tokens.
    """

    request: Name
    segment: Count
    start: Count
    tokens: Count
    labels: SegmentLabels
    consumer: Name | None
    """The recipient: the entity whose request was served."""
    writer: Name | None
    """The request that computed the tokens, or None where that was not seen."""
    writer_entity: Name | None = None
    writer_segment: Count | None = None
    written_at: Instant | None = None
    tier: Tier = "device"


class Exposure(Reuse, tag="exposure"):
    """A reuse of a segment that is not public, or whose writer is unknown."""

    consumer_person: Name | None = None
    shared: Scope = "public"
    """The narrowest scope that the writer and the recipient are known to have in common."""
    possible: Scope | None = None
    """The narrowest scope that they might have in common, if missing ids make it differ from `shared`."""
    salts_differ: bool = False


class Store(BaseEvent, tag="store"):
    """Tokens of a segment enter a tier. The output's index is one past the prompt's last segment."""

    writer: Name
    segment: Count
    start: Count
    tokens: Count
    labels: SegmentLabels
    tier: Tier = "device"
    writer_entity: Name | None = None


class Eviction(BaseEvent, tag="eviction"):
    """Tokens that a store event reported leave their tier."""

    writer: Name
    segment: Count
    start: Count
    tokens: Count
    labels: SegmentLabels
    cause: EvictionCause
    written_at: Instant
    tier: Tier = "device"
    displaced_by: Name | None = None
    """The entity whose request needed the room, where that is known."""
