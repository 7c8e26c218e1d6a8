"""The events about a boot itself: its start with the cache contract, heartbeats, losses and stop."""

from typing import Annotated, Literal

from msgspec import Meta

from cacheledger.core.events.values import BaseEvent, Count, FrozenValue, Instant, Name, Tier

HEARTBEAT_MS = 5000

EventOrigin = Literal["engine", "trace", "generated", "provider"]


class CacheContract(FrozenValue, frozen=True):
    """The configuration of an engine's cache, as read from the running engine."""

    model: Name
    page_size: Count = 1
    capacity_tokens: Count | None = None
    kv_bytes_per_token: Count | None = None
    """For the layers that keep every token."""
    window_bytes_per_token: Count = 0
    """For the layers that keep only the last `window_tokens`."""
    window_tokens: Count | None = None
    tiers: tuple[Tier, ...] = ("device",)
    reuse_key: dict[Name, Name] | None = None
    """The engine's parts of the reuse key, such as weights and tokenizer, each as a name or digest."""
    settings: dict[Name, Name] | None = None
    """All other settings by name, such as KV dtype, eviction order and queue limits."""
    state_bytes: Count = 0
    """For the recurrent layers, which keep one state for the end of each cached request."""


class EngineStart(BaseEvent, tag="start"):
    """The first event of a boot. It ends the residency of whatever the replica's earlier boots cached."""

    origin: EventOrigin
    mode: Literal["observe", "enforce"]
    contract: CacheContract
    route: Name | None = None
    release: Name | None = None
    heartbeat_ms: Count | None = None
    """The longest interval between the engine's events, or None if it sends no heartbeats."""
    warnings: Annotated[tuple[Name, ...], Meta(max_length=64)] = ()
    process: Name | None = None
    """A random id of the process that holds the cache. A boot that repeats it follows the same cache."""


class Heartbeat(BaseEvent, tag="heartbeat"):
    spool_bytes: Count = 0


class EngineStop(BaseEvent, tag="stop"):
    """The last event of a boot. Without one, the ledger cannot know if later events were lost."""


class EventLoss(BaseEvent, tag="loss"):
    """The engine's own count of what it could not report since `since`."""

    since: Instant
    count: Count
    reason: Name
