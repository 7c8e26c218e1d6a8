"""Writes what a consumer has read, exactly once: load, fold, then commit it all with the read position."""

import secrets
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec
from sqlalchemy import Connection, select, update

from cacheledger.core.batches import Batch
from cacheledger.core.entries import ENTRY_FORMAT, BatchConflict, DeadLetterNotice, Entry, PolicyApplied
from cacheledger.core.fold import PolicyEvaluator, fold
from cacheledger.core.policy.model import PolicyHistory
from ledger.store import admin_log, boots, dead_letters, logs, tables, vault
from ledger.store.database import Database, insert_if_absent

_encode = msgspec.json.Encoder().encode


class DecodedBatch(NamedTuple):
    """A batch that was read. `record` gives its transport's bytes, should it have to be set aside."""

    batch: Batch
    digest: str
    record: Callable[[], bytes]
    skew_ms: int | None = None


class UnreadableRecord(NamedTuple):
    """A record that was not read, or a stretch of a source that was lost."""

    source: str
    position: int
    reason: str
    record: bytes | None


class Fenced(Exception):
    """Another consumer has claimed the source since this one did. Nothing was written."""


class LogWriter:
    """For one thread."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._claims: dict[str, str] = {}
        self._concealer = vault.Pseudonymizer()
        self._judge = PolicyEvaluator(PolicyHistory())
        self._policies = 0

    def claim(self, source: str) -> int | None:
        """Where reading resumes. Whoever claimed the source before can no longer write for it."""
        claim, table = secrets.token_hex(8), tables.positions
        with self._database.writing(brief=True) as connection:
            connection.execute(insert_if_absent(connection, table).values(source=source, claim=claim))
            connection.execute(update(table).where(table.c.source == source).values(claim=claim))
            position: int | None = connection.scalar(select(table.c.position).where(table.c.source == source))
        self._claims[source] = claim
        return position

    def write(
        self,
        log: str,
        read: Sequence[DecodedBatch | UnreadableRecord],
        positions: Mapping[str, int],
        received: int,
    ) -> Counter[str]:
        """Durable on return. Counts `events`, `findings`, `repeats`, `conflicts` and `set_aside`.

        The batches are used up: after a failure, read them again from their records.
        """
        try:
            with self._database.writing(brief=True) as connection:
                tree = logs.lock(connection, log)
                self._advance(connection, positions)
                counts: Counter[str] = Counter()
                entries = self._fold(
                    connection,
                    log,
                    [each for each in read if isinstance(each, DecodedBatch)],
                    received,
                    counts,
                )
                for reject in (each for each in read if isinstance(each, UnreadableRecord)):
                    entries += _record_dead_letter(connection, log, reject, received, counts)
                logs.append(connection, log, tree, _drain_to_leaves(entries))
        except BaseException:
            self._concealer.forget()
            raise
        return counts

    def _advance(self, connection: Connection, positions: Mapping[str, int]) -> None:
        column = tables.positions.c
        for source, position in positions.items():
            mine = update(tables.positions).where(
                column.source == source, column.claim == self._claims.get(source)
            )
            if connection.execute(mine.values(position=position)).rowcount != 1:
                raise Fenced(source)

    def _fold(
        self,
        connection: Connection,
        log: str,
        arrivals: Sequence[DecodedBatch],
        received: int,
        counts: Counter[str],
    ) -> list[Entry]:
        if (policies := admin_log.count(connection, PolicyApplied)) != self._policies:
            self._judge, self._policies = PolicyEvaluator(admin_log.policies(connection)), policies
        states = boots.lock(connection, (each.batch for each in arrivals))
        digests: dict[tuple[str, int], str] = {}
        entries: list[Entry] = []
        events = []
        for arrival in arrivals:
            batch, identity = arrival.batch, (arrival.batch.boot, arrival.batch.first)
            if states[batch.boot].accepts(batch):
                states[batch.boot], folded = fold(
                    states[batch.boot], batch, arrival.digest, self._judge, received, arrival.skew_ms
                )
                entries += folded
                events += batch.events
                batch.events.clear()
                digests[identity] = arrival.digest
            elif arrival.digest == (digests.get(identity) or boots.digest(connection, *identity)):
                counts["repeats"] += 1
            else:
                entries += _record_conflict(connection, log, arrival, received, counts)
        self._concealer.conceal(connection, events)
        boots.save(connection, states.values(), digests)
        counts["events"] = len(events)
        counts["findings"] = sum([len(entry.verdict.findings) for entry in entries if entry.verdict])
        return entries


def _drain_to_leaves(entries: list[Entry]) -> Iterator[bytes]:
    """Empties the list, so that each entry is freed while it is still in the processor's cache."""
    entries.reverse()
    while entries:
        yield _encode(entries.pop())


def _record_conflict(
    connection: Connection, log: str, arrival: DecodedBatch, received: int, counts: Counter[str]
) -> list[Entry]:
    batch, record = arrival.batch, arrival.record()
    reason = f"sequences {batch.first} to {batch.last} of boot {batch.boot} came before, with another body"
    kept = dead_letters.DeadLetter(dead_letters.digest_of(record), log, received, reason)
    if not dead_letters.add(connection, kept, record):
        return []
    counts["conflicts"] += 1
    conflict = BatchConflict(batch.events[0].at, batch.first, batch.last, kept.digest)
    return [Entry(ENTRY_FORMAT, received, conflict, batch.engine, batch.replica, batch.boot)]


def _record_dead_letter(
    connection: Connection, log: str, reject: UnreadableRecord, received: int, counts: Counter[str]
) -> list[Entry]:
    digest = dead_letters.digest_of(reject.record or f"{reject.source} {reject.position}".encode())
    if not dead_letters.add(
        connection, dead_letters.DeadLetter(digest, log, received, reject.reason), reject.record
    ):
        return []
    counts["set_aside"] += 1
    return [
        Entry(
            ENTRY_FORMAT,
            received,
            DeadLetterNotice(received, reject.source, reject.position, reject.reason, digest),
        )
    ]
