"""Rebuilds the fold's state and the admin log's index from the logs alone."""

from collections.abc import Iterator
from heapq import merge
from itertools import islice
from typing import cast

import msgspec
from sqlalchemy import Connection, delete, insert

from cacheledger.core.batches import Batch
from cacheledger.core.boots import Boot, advance_boot
from cacheledger.core.entries import ADMIN_LOG, Entry
from cacheledger.core.events import Event
from ledger.store import admin_log, boots, logs, tables

_decoder = msgspec.json.Decoder(Entry)


def rebuild_state(connection: Connection) -> None:
    """Locks every log, so consumers wait until the transaction ends."""
    names = logs.lock_all(connection)
    for table in (tables.boots, tables.batches, tables.acts):
        connection.execute(delete(table))
    for kind, entry in admin_log.derive_index(connection):
        connection.execute(insert(tables.acts).values(kind=kind, entry=entry))
    states: dict[str, Boot] = {}
    in_logs = (_read_batches(connection, log) for log in names if log != ADMIN_LOG)
    for first, batch, digest in merge(*in_logs, key=lambda each: each[0].received):
        before = states.get(batch.boot) or boots.lock(connection, [batch])[batch.boot]
        states[batch.boot], _ = advance_boot(before, batch, first.received, first.skew_ms)
        boots.save(connection, [], {(batch.boot, batch.first): digest})
    boots.save(connection, states.values(), {})


def _read_batches(connection: Connection, log: str) -> Iterator[tuple[Entry, Batch, str]]:
    """Regroups a log's entries into batches, each with its first entry and its digest."""
    entries = (
        entry for bundle in logs.bundles(connection, log) for entry in _decoder.decode_lines(bundle.lines())
    )
    for first in entries:
        if first.batch and first.engine and first.boot and first.sequence is not None:
            events = [cast(Event, each.event) for each in (first, *islice(entries, first.batch.events - 1))]
            yield (
                first,
                Batch(first.engine, first.replica, first.boot, first.sequence, events),
                first.batch.digest,
            )
