"""What engines report. One set of types serves on the wire and in the log.

On the wire, people and documents are keyed pseudonyms and `Hit.private` is in the clear. The fold
swaps each pseudonym for its vault handle and seals `private`, so neither enters an entry.
Events about a segment may go into either party's evidence pack. So they name a party by entity and
opaque handle alone; projects and agents appear only on that party's own hit.
"""

from ledger.core.events.decisions import (
    Acknowledgement,
    Decision,
    Fork,
    Purged,
    Restricted,
    Restriction,
    Unstored,
)
from ledger.core.events.engines import (
    HEARTBEAT_MS,
    Contract,
    EngineStart,
    EngineStop,
    Heartbeat,
    Loss,
    Origin,
)
from ledger.core.events.hits import (
    Caller,
    Hit,
    Hosted,
    ListPrice,
    Miss,
    MissCause,
    Private,
    Segment,
    request_handle,
)
from ledger.core.events.segments import Eviction, EvictionCause, Exposure, Reuse, Store
from ledger.core.events.values import (
    MAX_SEGMENTS,
    MAX_SUBJECTS,
    Amount,
    BaseEvent,
    Count,
    Instant,
    Labels,
    Name,
    Part,
    SegmentType,
    Tier,
)

__all__ = [
    "HEARTBEAT_MS",
    "MAX_SEGMENTS",
    "MAX_SUBJECTS",
    "Acknowledgement",
    "Amount",
    "BaseEvent",
    "Caller",
    "Contract",
    "Count",
    "Decision",
    "EngineStart",
    "EngineStop",
    "Event",
    "Eviction",
    "EvictionCause",
    "Exposure",
    "Fork",
    "Heartbeat",
    "Hit",
    "Hosted",
    "Instant",
    "Labels",
    "ListPrice",
    "Loss",
    "Miss",
    "MissCause",
    "Name",
    "Origin",
    "Part",
    "Private",
    "Purged",
    "Restricted",
    "Restriction",
    "Reuse",
    "Segment",
    "SegmentType",
    "Store",
    "Tier",
    "Unstored",
    "request_handle",
]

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
