"""The consumer: reads a source, writes the ledger, and only then lets the source forget."""

import logging
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Self

import msgspec

from cacheledger.clock import now_ms
from cacheledger.core.batches import UnreadableBatch, decode_batch
from cacheledger.core.errors import CheckFailed
from cacheledger.core.keys import Key
from cacheledger.transport.record import ClaimSource, Delivery, Record, RecordSource
from cacheledger.transport.spool import SpoolSource
from ledger.ledger import Ledger
from ledger.store import dead_letters
from ledger.store.writer import DecodedBatch, Fenced, LogWriter, UnreadableRecord

MAX_UNREADABLE_RUN = 25
EVENTS_PER_COMMIT = 16_000
SIGN_EVERY_S = 2.0

logger = logging.getLogger(__name__)


class Consumer:
    """For one thread. After Unavailable, call `step` again later: it resumes from what is durable."""

    def __init__(self, ledger: Ledger, open_source: Callable[[ClaimSource], RecordSource]) -> None:
        ledger.sign()  # Refuses a home that lacks this ledger's keys, before anything is read.
        self.counts: Counter[str] = Counter()
        self._ledger = ledger
        self._writer = LogWriter(ledger.database)
        self.source = open_source(lambda source, _log: self._writer.claim(source))
        self._unreadable_run: Counter[str] = Counter()
        self._unsigned: set[str] = set()
        self._signed_at = time.monotonic()
        self._in_step = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.source.close()

    def step(self, timeout_s: float = 0.0) -> int:
        """Folds what has come within the timeout, and returns the number of records."""
        if self._in_step:  # The last step did not finish, so the source is ahead of the ledger.
            self.source.rewind()
        self._in_step = True
        deliveries = self.source.poll(timeout_s)
        by_log = defaultdict(list)
        for delivery in deliveries:
            by_log[delivery.log].append(delivery)
        try:
            for log, its in by_log.items():
                self._fold(log, its)
        except Fenced as fenced:
            logger.warning("another consumer has taken over %s", fenced)
            return len(deliveries)
        self._in_step = False
        if time.monotonic() - self._signed_at >= SIGN_EVERY_S:
            self.sign()
        return len(deliveries)

    def drain(self) -> None:
        while self.step():
            pass
        self.sign()

    def sign(self) -> None:
        if self._unsigned:
            self._ledger.sign(*self._unsigned)
            self._unsigned.clear()
        self._signed_at = time.monotonic()

    def _fold(self, log: str, deliveries: Sequence[Delivery]) -> None:
        masters = _batch_keys(self._ledger)
        read: list[DecodedBatch | UnreadableRecord] = []
        start = events = 0
        for end, delivery in enumerate(deliveries, 1):
            read.append(item := _decode_delivery(delivery, masters))
            if isinstance(item, DecodedBatch):
                events += len(item.batch.events)
                self._unreadable_run[log] = 0
            else:
                logger.warning("set aside at %s, position %d: %s", item.source, item.position, item.reason)
                self._unreadable_run[log] += 1
            halt = self._unreadable_run[log] >= MAX_UNREADABLE_RUN
            if halt or events >= EVENTS_PER_COMMIT or end == len(deliveries):
                positions = {each.source: each.position for each in deliveries[start:end]}
                self.counts += self._writer.write(log, read, positions, now_ms())
                self._unsigned.add(log)
                self.source.done(list(deliveries[start:end]))
                read, start, events = [], end, 0
            if halt and isinstance(item, UnreadableRecord):
                self.sign()
                raise CheckFailed(
                    f"halted: {MAX_UNREADABLE_RUN} records in a row could not be read, the last because: "
                    f"{item.reason}. They are kept; mend the cause, then run `cacheledger set-aside retry`"
                )


def drain_spool(ledger: Ledger, folder: Path) -> Counter[str]:
    """Folds all that a spool folder holds, and signs it."""
    with Consumer(ledger, partial(SpoolSource, folder)) as consumer:
        consumer.drain()
    return consumer.counts


def retry_dead_letters(ledger: Ledger) -> int:
    """Folds the records that can be read now, such as after an upgrade, and returns how many those are."""
    writer, masters, folded = LogWriter(ledger.database), _batch_keys(ledger), 0
    with ledger.database.reading() as connection:
        waiting = dead_letters.read_all(connection)
    for kept in waiting:
        with ledger.database.reading() as connection:
            record = dead_letters.read_record(connection, kept.digest)
        if record is None:
            continue
        item = _decode_delivery(
            Delivery("set aside", kept.log, 0, msgspec.msgpack.decode(record, type=Record)), masters
        )
        if isinstance(item, DecodedBatch):
            counts = writer.write(kept.log, [item], {}, now_ms())
            if counts["events"] or counts["repeats"]:
                with ledger.database.writing() as connection:
                    dead_letters.remove(connection, [kept.digest])
                folded += 1
    ledger.sign()
    return folded


def _batch_keys(ledger: Ledger) -> dict[str, Key]:
    return {key.name: key for key in ledger.home.keys("batch")}


def _decode_delivery(delivery: Delivery, masters: dict[str, Key]) -> DecodedBatch | UnreadableRecord:
    record = delivery.record
    if record is None:
        return UnreadableRecord(
            delivery.source, delivery.position, delivery.damage or "lost in transport", None
        )
    whole = partial(msgspec.msgpack.encode, record)
    try:
        return DecodedBatch(
            *decode_batch(record.key, record.headers, record.data, masters), whole, delivery.skew_ms
        )
    except UnreadableBatch as reason:
        return UnreadableRecord(delivery.source, delivery.position, str(reason), whole())
