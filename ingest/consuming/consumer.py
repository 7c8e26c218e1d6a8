"""The consumer: reads a source, writes the ledger, and only then lets the source forget."""

import logging
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Self

import msgspec

from ingest.transport.record import Claim, Delivery, Record, Source
from ingest.transport.spool import SpoolSource
from ledger.clock import now_ms
from ledger.core.batches import Unreadable, unpack
from ledger.core.errors import CheckFailed
from ledger.core.keys import Key
from ledger.ledger import Ledger
from ledger.store import set_aside
from ledger.store.writer import Arrival, Fenced, Reject, Writer

MAX_UNREADABLE_RUN = 25
EVENTS_PER_COMMIT = 16_000
SIGN_EVERY_S = 2.0

logger = logging.getLogger(__name__)


class Consumer:
    """For one thread. After Unavailable, call `step` again later: it resumes from what is durable."""

    def __init__(self, ledger: Ledger, open_source: Callable[[Claim], Source]) -> None:
        ledger.sign()  # Refuses a home that lacks this ledger's keys, before anything is read.
        self.counts: Counter[str] = Counter()
        self._ledger = ledger
        self._writer = Writer(ledger.database)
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
        read: list[Arrival | Reject] = []
        start = events = 0
        for end, delivery in enumerate(deliveries, 1):
            read.append(item := _read(delivery, masters))
            if isinstance(item, Arrival):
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
            if halt and isinstance(item, Reject):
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


def retry_set_aside(ledger: Ledger) -> int:
    """Folds the records that can be read now, such as after an upgrade, and returns how many those are."""
    writer, masters, folded = Writer(ledger.database), _batch_keys(ledger), 0
    with ledger.database.reading() as connection:
        waiting = set_aside.read_all(connection)
    for kept in waiting:
        with ledger.database.reading() as connection:
            record = set_aside.record(connection, kept.digest)
        if record is None:
            continue
        item = _read(Delivery("set aside", kept.log, 0, msgspec.msgpack.decode(record, type=Record)), masters)
        if isinstance(item, Arrival):
            counts = writer.write(kept.log, [item], {}, now_ms())
            if counts["events"] or counts["repeats"]:
                with ledger.database.writing() as connection:
                    set_aside.release(connection, [kept.digest])
                folded += 1
    ledger.sign()
    return folded


def _batch_keys(ledger: Ledger) -> dict[str, Key]:
    return {key.name: key for key in ledger.home.keys("batch")}


def _read(delivery: Delivery, masters: dict[str, Key]) -> Arrival | Reject:
    record = delivery.record
    if record is None:
        return Reject(delivery.source, delivery.position, delivery.damage or "lost in transport", None)
    whole = partial(msgspec.msgpack.encode, record)
    try:
        return Arrival(*unpack(record.key, record.headers, record.data, masters), whole, delivery.skew_ms)
    except Unreadable as reason:
        return Reject(delivery.source, delivery.position, str(reason), whole())
