"""What engines report. One set of types serves on the wire and in the log.

On the wire, people and documents are keyed pseudonyms and `Hit.private` is in the clear. The fold
swaps each pseudonym for its vault handle and seals `private`, so neither enters an entry.
Events about a segment may go into either party's evidence pack. So they name a party by entity and
opaque handle alone; projects and agents appear only on that party's own hit.
"""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from ledger.core.money.currencies import PLACES
from ledger.core.records import Records
from ledger.core.scopes import Scope, Sensitivity
from ledger.core.times import END_OF_TIME_MS

MAX_SEGMENTS = 4096
MAX_SUBJECTS = 64
HEARTBEAT_MS = 5000

Instant = Annotated[int, Meta(ge=0, lt=END_OF_TIME_MS)]
Count = Annotated[int, Meta(ge=0, lt=2**40)]
Name = Annotated[str, Meta(min_length=1, max_length=256)]
Amount = Annotated[str, Meta(pattern=r"\A[0-9]{1,12}(\.[0-9]{1,18})?\Z")]

SegmentType = Literal[
    "template",
    "system",
    "tools",
    "user",
    "document",
    "tool_input",
    "tool_output",
    "scratchpad",
    "summary",
    "output",
    "media",
]
Tier = Literal["device", "host", "storage"]
EvictionCause = Literal["pressure", "flush", "expiry", "purge", "restart"]
MissCause = Literal[
    "first_seen",
    "changed_prefix",
    "reuse_key_changed",
    "out_of_scope",
    "expired",
    "kill_switch",
    "evicted",
    "flushed",
    "never_stored",
    "other_replica",
    "last_token",
    "page_rounding",
    "log_probabilities",
    "unknown",
]
Origin = Literal["engine", "trace", "generated", "provider"]


class Part(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    """A value inside an event."""


class Labels(Part, frozen=True):
    """What is known of a segment. Scope and sensitivity are effective: narrowed by all before it."""

    type: SegmentType
    scope: Scope
    sensitivity: Sensitivity
    owner: Name | None = None
    person: Name | None = None
    """The user whose request carried the segment. A public segment names none."""
    subjects: Annotated[tuple[Name, ...], Meta(max_length=MAX_SUBJECTS)] = ()
    document: Name | None = None
    ttl_s: Count | None = None

    @property
    def public(self) -> bool:
        return self.scope == "public"


class Segment(Part, frozen=True):
    """A span of a prompt. A hit lists them in order, so each starts where the last ended."""

    labels: Labels
    tokens: Count
    cached: Count = 0
    fingerprint: Name | None = None
    """Only a public segment's; the others' are in `Private`."""


class Miss(Part, frozen=True):
    """Why some of a segment's tokens were not served from cache, as far as their replica could tell."""

    segment: Count
    tokens: Count
    cause: MissCause
    detail: Name | None = None
    """The parts of the reuse key that changed, the restriction, or what emptied the cache."""
    changed: Count | None = None
    """The first segment that no earlier prompt had in its place."""
    at: Instant | None = None
    """When the state was evicted, flushed or expired."""


class Caller(Part, frozen=True):
    """Who sent a request, by the word of a trusted party. With no entity it is unlabelled."""

    entity: Name | None = None
    project: Name | None = None
    agent: Name | None = None
    population: Name | None = None
    person: Name | None = None


class Private(Part, frozen=True):
    """What could identify someone later. It is stored only under the keys of all whom the hit names."""

    request_id: Name | None = None
    trace_id: Name | None = None
    conversation: Name | None = None
    turn: Name | None = None
    fingerprints: Annotated[tuple[Name | None, ...], Meta(max_length=MAX_SEGMENTS)] = ()
    """Of each segment's own tokens, whatever came before them; None where the segment is public."""
    versions: Annotated[tuple[Name | None, ...], Meta(max_length=MAX_SEGMENTS)] = ()
    """Keyed digests of each segment's document version; empty where none has one."""
    answer: Name | None = None
    """The fingerprint of the output."""
    records: Records = ()
    """What the application reported in this request's context."""
    salt: Name | None = None
    """The fingerprint of the cache salt that the caller asked for."""


class Contract(Part, frozen=True):
    """What an engine's cache is, read from the live engine."""

    model: Name
    page_size: Count = 1
    capacity_tokens: Count | None = None
    kv_bytes_per_token: Count | None = None
    """Of the layers that keep every token."""
    window_bytes_per_token: Count = 0
    """Of the layers that keep only the last `window_tokens`."""
    window_tokens: Count | None = None
    tiers: tuple[Tier, ...] = ("device",)
    reuse_key: dict[Name, Name] | None = None
    """The engine's parts of the reuse key, such as weights and tokenizer, each as a name or digest."""
    settings: dict[Name, Name] | None = None
    """All else by name, such as KV dtype, eviction order and queue limits."""


class ListPrice(Part, frozen=True):
    """What one hosted request costs at the provider's published prices, by meter."""

    source: Name
    """The price list and its version."""
    currency: Name
    input: Amount = "0"
    cache_write: Amount = "0"
    cache_read: Amount = "0"
    output: Amount = "0"
    other: Amount = "0"
    """Charges that are not for tokens, such as web searches."""
    without_cache: Amount = "0"
    """What the whole prompt would have cost with no cache. It is no part of the price."""

    def __post_init__(self) -> None:
        if self.currency not in PLACES:
            raise ValueError("its currency is not an ISO 4217 code")


class Hosted(Part, frozen=True):
    """What a hosted provider's usage record adds to a hit. None is always "not reported"."""

    provider: Name
    cache_write_tokens: Count | None = None
    """Part of the prompt, and apart from its cached tokens."""
    cache_writes: dict[Name, Count] | None = None
    """Those of them whose lifetime is known, by lifetime, such as "5m" or "1h"."""
    service_tier: Name | None = None
    """None is the standard tier."""
    region: Name | None = None
    retention_s: Count | None = None
    """The longest that the record says its prompt is cached."""
    price: ListPrice | None = None
    flag: Literal["id_reused", "likely_overlap"] | None = None


class BaseEvent(Struct, tag_field="kind", omit_defaults=True, forbid_unknown_fields=True, gc=False):
    at: Instant
    """The engine's clock, which sets the period."""


class EngineStart(BaseEvent, tag="start"):
    """The first event of a boot. It closes whatever the replica's earlier boots left resident."""

    origin: Origin
    mode: Literal["observe", "enforce"]
    contract: Contract
    route: Name | None = None
    release: Name | None = None
    heartbeat_ms: Count | None = None
    """The longest that the engine stays quiet; None where it promises no heartbeat."""
    warnings: Annotated[tuple[Name, ...], Meta(max_length=64)] = ()


class Heartbeat(BaseEvent, tag="heartbeat"):
    spool_bytes: Count = 0


class EngineStop(BaseEvent, tag="stop"):
    """The last event of a boot. Without one, the boot's tail is unknown."""


class Loss(BaseEvent, tag="loss"):
    """The engine's own count of what it could not report since `since`."""

    since: Instant
    count: Count
    reason: Name


class Hit(BaseEvent, tag="hit"):
    """One request's look-up, reported when it ends and dated when it was admitted.

    `prompt_tokens` includes the cached ones. The engine's tiers sum to `cached_tokens`, which is None
    where it was not reported.
    """

    request: Name
    """Opaque, and unique across engines: see `request_handle`."""
    model: Name
    caller: Caller
    prompt_tokens: Count
    cached_tokens: Count | None
    cached_host: Count = 0
    cached_storage: Count = 0
    output_tokens: Count = 0
    first_token_us: Count | None = None
    samples: Count = 1
    tool_calls: Count = 0
    status: Literal["finished", "aborted"] = "finished"
    endpoint: Name | None = None
    context: Literal["signed", "gateway", "missing", "expired", "invalid"] = "signed"
    segments: Annotated[tuple[Segment, ...], Meta(max_length=MAX_SEGMENTS)] = ()
    reuse_key: dict[Name, Name] | None = None
    """The request's own parts of the reuse key, such as adapter and tool set, as keyed digests."""
    private: Private | None = None
    sealed: bytes | None = None
    hosted: Hosted | None = None
    misses: Annotated[tuple[Miss, ...], Meta(max_length=32 * MAX_SEGMENTS)] = ()
    """They sum to the uncached tokens, or there are none."""


class Reuse(BaseEvent, tag="reuse"):
    """Tokens `start` to `start + tokens` of a request's segment, served from cache.

    The labels are the writer's. A request's reuses and exposures together sum to its cached tokens.
    """

    request: Name
    segment: Count
    start: Count
    tokens: Count
    labels: Labels
    consumer: Name | None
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
    """The narrowest scope that writer and consumer are known to share."""
    possible: Scope | None = None
    """The narrowest that they might share, where missing ids make that differ from `shared`."""
    salts_differ: bool = False


class Store(BaseEvent, tag="store"):
    """Tokens of a segment enter a tier. The output's index is one past the prompt's last segment."""

    writer: Name
    segment: Count
    start: Count
    tokens: Count
    labels: Labels
    tier: Tier = "device"
    writer_entity: Name | None = None


class Eviction(BaseEvent, tag="eviction"):
    """Tokens that a store reported leave their tier."""

    writer: Name
    segment: Count
    start: Count
    tokens: Count
    labels: Labels
    cause: EvictionCause
    written_at: Instant
    tier: Tier = "device"
    displaced_by: Name | None = None
    """The entity whose request needed the room, where that is known."""


Restriction = Literal[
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


class Restricted(Part, frozen=True):
    """Why a segment, and so all after it, could be neither reused nor stored."""

    segment: Count
    cause: Restriction
    control: Count | None = None
    """The id of the switch that did it."""
    rule: Name | None = None
    """The detector's rule that took the segment for a credential."""
    owner: Name | None = None
    sensitivity: Sensitivity | None = None


class Fork(Part, frozen=True):
    """The cache key forks at the start of this segment."""

    segment: Count
    expires_at: Instant | None = None
    purge: Count | None = None
    """The newest purge that put older state of this segment out of reach."""


class Unstored(Part, frozen=True):
    """Prompt tokens that reached the engine, and of which no store will tell."""

    owner: Name | None
    sensitivity: Sensitivity
    tokens: Count = 0


class Decision(BaseEvent, tag="decision"):
    """What an enforcing engine decided for a request, once. A refused request has this and no hit."""

    request: Name
    entity: Name | None
    outcome: Literal["cached", "partly_cached", "uncached", "refused"]
    policy_version: Count = 0
    controls_version: Count | None = None
    forks: Annotated[tuple[Fork, ...], Meta(max_length=MAX_SEGMENTS + 1)] = ()
    restrictions: Annotated[tuple[Restricted, ...], Meta(max_length=64)] = ()
    """The first of each cause, in the prompt's order."""
    unstored: Annotated[tuple[Unstored, ...], Meta(max_length=MAX_SEGMENTS + 1)] = ()


class Acknowledgement(BaseEvent, tag="acknowledgement"):
    """Every request that this replica admits from now on is decided under this version of the controls."""

    version: Count


class Purged(BaseEvent, tag="purged"):
    """How far a purge has come on this replica, by tier. It is complete when nothing remains."""

    purge: Count
    evicted: dict[Tier, Count]
    remaining: dict[Tier, Count]
    in_flight: Count = 0
    """Requests admitted before the purge that may still store what it covers."""
    unobserved: bool = False
    """The tracker has lost sight of part of the cache, so more may remain."""


Event = (
    EngineStart
    | Heartbeat
    | EngineStop
    | Loss
    | Hit
    | Reuse
    | Exposure
    | Store
    | Eviction
    | Decision
    | Acknowledgement
    | Purged
)


def request_handle(boot: str, number: int) -> str:
    """The ledger's name for a boot's nth request. Handles sort in order of admission."""
    return f"{boot}-{number:09x}"
