"""The `eventsourcing` library, storing the same events in the same batches, as durably."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any
from uuid import UUID

import msgspec
from eventsourcing.domain import DomainEvent
from eventsourcing.persistence import DatetimeAsISO, EventStore, JSONTranscoder, Mapper, UUIDAsHex
from eventsourcing.sqlite import SQLiteApplicationRecorder, SQLiteDatastore

from ledger.core.events import Event
from ledger.core.times import to_datetime


class Reported(DomainEvent):
    event: dict[str, Any]


def as_domain_events(events: Sequence[Event], first: int) -> list[Reported]:
    stream = UUID(int=1)
    return [
        Reported(
            originator_id=stream,
            originator_version=n,
            timestamp=to_datetime(each.at),
            event=msgspec.to_builtins(each),
        )
        for n, each in enumerate(events, first)
    ]


def sqlite_store(path: Path) -> EventStore:
    """Its defaults are WAL mode and SQLite's full fsync, which is what the ledger uses."""
    recorder = SQLiteApplicationRecorder(SQLiteDatastore(str(path)))
    recorder.create_table()
    return store_on(recorder)


def store_on(recorder: Any) -> EventStore:
    transcoder = JSONTranscoder()
    transcoder.register(UUIDAsHex())
    transcoder.register(DatetimeAsISO())
    return EventStore(Mapper(transcoder), recorder)
