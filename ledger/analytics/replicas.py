"""Each engine replica's boots, and whether it runs, has stopped or is silent."""

from collections import defaultdict
from typing import Literal

from msgspec import Struct

from cacheledger.core.boots import Boot
from ledger.analytics.reader import LedgerReader

SILENT_AFTER_HEARTBEATS = 6
"""An engine is silent once it has missed this many heartbeats."""
SILENT_AFTER_MS = 30_000
"""The same, for a boot that promised no heartbeat or whose start is missing."""
ReplicaState = Literal["running", "stopped", "silent", "never_heard"]


class ReplicaStatus(Struct, frozen=True):
    engine: str
    replica: int
    state: ReplicaState
    """As of now, whatever the period."""
    heard: bool
    """Whether any of its boots reaches into the period."""
    last_at: int | None

    @property
    def name(self) -> str:
        return replica_name(self.engine, self.replica)


def boots_by_replica(reader: LedgerReader) -> dict[tuple[str, int], list[Boot]]:
    """Each replica's boots, the oldest first. An import of usage is no replica."""
    histories = defaultdict(list)
    for boot in reader.boots:
        if boot.origin != "provider":
            histories[boot.engine, boot.replica].append(boot)
    return dict(histories)


def replica_state(boot: Boot, now: int) -> ReplicaState:
    """Of a replica whose newest boot this is. Old events that arrived just now do not show that it runs."""
    if boot.stopped:
        return "stopped"
    patience = boot.heartbeat_ms * SILENT_AFTER_HEARTBEATS if boot.heartbeat_ms else SILENT_AFTER_MS
    last_sign = min(boot.last_received, boot.last_at - min(boot.skew_ms or 0, 0))
    return "running" if now - last_sign <= patience else "silent"


def replica_name(engine: str | None, replica: int | None) -> str:
    return f"{engine} replica {replica}"
