"""The columns of the reports on pauses and purges."""

from ledger.reports import columns
from ledger.reports.model import Column

STATUS = Column(
    "status",
    "Status",
    definition="Pending: not acknowledged yet. Not enforcing: the engine only observes, so reuse goes on. "
    "Unreachable: no request can hit the state, which may still be held. Evicted: its memory was freed. "
    "Nothing matches yet: the ledger has seen no traffic of its target. "
    "For several servers, the least advanced.",
)
STATE = Column("state", "State code", detail=True)
MATCHED = Column(
    "matched",
    "Matches traffic",
    "flag",
    "Whether any recorded traffic matches the target. Unknown for a conversation.",
    detail=True,
)
CONTROL = (
    Column("control", "Id", "id", "The index of its action in the admin log."),
    Column("target", "Target"),
    STATUS,
    Column(
        "answered",
        "Servers done",
        "text",
        "How many servers (replicas) have carried it out, not counting stopped ones.",
    ),
    Column("at_ms", "Requested", "time"),
    Column("author", "By"),
    Column("reason", "Reason"),
    STATE,
    Column(
        "cause", "Triggered by", "text", "The kind of limit that triggered it, if no person did.", detail=True
    ),
    Column("rule", "Rule", detail=True),
    MATCHED,
)
RESUMPTION = (
    Column("resumed_ms", "Resumed", "time"),
    Column("resumed_by", "Resumed by"),
    Column("resumed_reason", "Why resumed"),
    Column("paused_ms", "Paused for", "duration", "From the pause to the resumption, by the ledger's clock."),
)
RESUMED = (
    *CONTROL[:2],
    Column("at_ms", "Paused", "time"),
    Column("author", "Paused by"),
    Column("reason", "Why paused"),
    *RESUMPTION,
)
REPLICA = (
    columns.ENGINE,
    Column("replica", "Server", "count", "A replica of the engine, with a cache of its own."),
)
ENGINES = (*REPLICA, STATUS, Column("version", "Controls version", "id"), STATE)
TIMING = (
    Column("at_ms", "Acknowledged", "time", detail=True),
    Column(
        "after_ms",
        "Delay",
        "duration",
        "From the action (by the ledger's clock) to its acknowledgement (by the engine's clock).",
    ),
)
RECEIPT = (
    Column("tier", "Tier"),
    STATUS,
    Column("evicted_tokens", "Evicted", "tokens", "Tokens that the server reports as evicted."),
    Column(
        "remaining_tokens", "Remaining", "tokens", "Tokens that the purge covers and the server still holds."
    ),
    Column("in_flight", "In flight", "count", "Requests that may still store what the purge covers."),
    Column(
        "unobserved",
        "Partly unobserved",
        "flag",
        "Whether the server may hold state that it does not track, such as copies in storage.",
        detail=True,
    ),
)
