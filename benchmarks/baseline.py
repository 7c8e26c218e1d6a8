"""The baseline for ingest speed: `eventsourcing` stores the same batches, with the same durability."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any
from uuid import UUID

import msgspec
import zstandard
from eventsourcing.domain import DomainEvent
from eventsourcing.persistence import DatetimeAsISO, EventStore, JSONTranscoder, Mapper, Tracking, UUIDAsHex
from eventsourcing.postgres import PostgresDatastore, PostgresProcessRecorder
from eventsourcing.sqlite import SQLiteApplicationRecorder, SQLiteDatastore
from sqlalchemy import make_url

from cacheledger.core.events import Event
from cacheledger.core.times import to_datetime


class BaselineEvent(DomainEvent):
    event: dict[str, Any]


def as_domain_events(events: Sequence[Event], first: int) -> list[BaselineEvent]:
    stream = UUID(int=1)
    return [
        BaselineEvent(
            originator_id=stream,
            originator_version=n,
            timestamp=to_datetime(each.at),
            event=msgspec.to_builtins(each),
        )
        for n, each in enumerate(events, first)
    ]


def sqlite_store(path: Path) -> EventStore:
    """Opens a store with the library's defaults, WAL mode and full fsync, which the ledger also uses."""
    recorder = SQLiteApplicationRecorder(SQLiteDatastore(str(path)))
    recorder.create_table()
    return event_store(recorder)


def postgres_store(url: str) -> EventStore:
    address = make_url(url)
    recorder = PostgresProcessRecorder(
        PostgresDatastore(address.database, address.host, address.port, address.username, address.password)
    )
    recorder.create_table()
    return event_store(recorder)


def put_message(store: EventStore, message: Any) -> int:
    """Stores a Kafka message's batch with its offset, in one transaction, and returns its event count."""
    batch = msgspec.json.decode(zstandard.decompress(message.value))
    stream = UUID(int=int(batch["boot"], 16))
    events = [
        BaselineEvent(
            originator_id=stream, originator_version=n, timestamp=to_datetime(each["at"]), event=each
        )
        for n, each in enumerate(batch["events"], batch["first"])
    ]
    store.put(events, tracking=Tracking(f"partition_{message.partition}", message.offset + 1))
    return len(events)


def event_store(recorder: Any) -> EventStore:
    transcoder = JSONTranscoder()
    transcoder.register(UUIDAsHex())
    transcoder.register(DatetimeAsISO())
    return EventStore(Mapper(transcoder), recorder)
