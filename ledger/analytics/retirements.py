"""The replicas that an operator has retired. Nothing waits for them, unless they are heard from again."""

from collections.abc import Sequence

from sqlalchemy import Connection

from cacheledger.core.boots import Boot
from cacheledger.core.entries import AdminAction
from ledger.store import admin_log


class EngineRetired(AdminAction, frozen=True, tag="engine_retired"):
    engine: str
    events: dict[int, int]
    """For each retired replica, how many events it had sent. Unlike a time, this needs no clock."""
    reason: str


def events_sent(boots: Sequence[Boot], engine: str, replica: int) -> int:
    return sum(boot.next_sequence for boot in boots if (boot.engine, boot.replica) == (engine, replica))


def retired_replicas(connection: Connection, boots: Sequence[Boot]) -> dict[tuple[str, int], int]:
    """When each replica was retired, by its engine and number, if it has sent nothing since."""
    return {
        (each.act.engine, replica): each.at
        for each in admin_log.read(connection, EngineRetired)
        for replica, events in each.act.events.items()
        if events_sent(boots, each.act.engine, replica) == events
    }
