"""Numbers one boot's events, groups them into authenticated batches and writes them to the spool."""

import secrets
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from cacheledger.core.batches import MAX_BATCH_BYTES, Batch, encode_batch
from cacheledger.core.events import HEARTBEAT_MS, EngineStop, Event, EventLoss, Heartbeat
from cacheledger.core.keys import BatchSigner, EngineKeys
from cacheledger.transport.record import MAX_RECORD_BYTES, Record
from cacheledger.transport.spool import SpoolWriter

BATCH_EVENTS = 2000
LINGER_MS = 200
SPOOL_BYTES = 2**30


class Emitter:
    """Writes the events of one boot. It is not thread-safe.

    It reads no clock, so the same calls always produce the same batches. If the spool refuses a batch, the
    batch is dropped. Its sequence numbers stay used, so the ledger sees a gap, and an `EventLoss` gives the
    reason once there is room.
    """

    def __init__(
        self,
        keys: EngineKeys | BatchSigner,
        spool: Path,
        *,
        replica: int = 0,
        boot: str | None = None,
        spool_bytes: int = SPOOL_BYTES,
        after_batch: Callable[[], object] | None = None,
    ) -> None:
        """`after_batch` lets a producer that outruns the consumer, such as a replay, drain the spool."""
        self.boot = boot or secrets.token_hex(8)
        self.sequence = 0
        self.dropped = 0
        self._keys = keys
        self._replica = replica
        self._after_batch = after_batch
        # A boot that is sent again gets a new stream: the ledger finds repeats by boot id and sequence.
        self._spool = SpoolWriter(spool, f"{self.boot}-{secrets.token_hex(4)}", spool_bytes)
        self._pending: list[Event] = []
        self._unreported: EventLoss | None = None
        self._flushed_at = 0
        self._heartbeat_at = 0

    def emit(self, event: Event) -> None:
        self._pending.append(event)
        if len(self._pending) >= BATCH_EVENTS:
            self.flush()

    def tick(self, now: int) -> None:
        """Sends any heartbeat or batch that is due. A live engine calls it often, after its start event."""
        if abs(now - self._heartbeat_at) >= HEARTBEAT_MS:
            self._heartbeat_at = now
            self.emit(Heartbeat(now, self.spool_bytes()))
        if self._pending and abs(now - self._flushed_at) >= LINGER_MS:
            self._flushed_at = now
            self.flush()
            with suppress(OSError):  # The next tick tries again, and whatever is lost shows as a gap.
                self._spool.sync()

    def flush(self) -> None:
        events, self._pending = self._pending, []
        if not events:
            return
        self._send(events)
        self._report_loss()
        if self._after_batch:
            self._after_batch()

    def spool_bytes(self) -> int:
        return self._spool.size_bytes()

    def close(self, at: int | None) -> None:
        """Ends the boot with a stop event at `at`. With None it sends none, so the boot's end is unknown."""
        self.flush()
        self._report_loss()
        if at is not None:
            self._send([EngineStop(at)])
        self._spool.sync()
        self._spool.close()

    def _send(self, events: list[Event]) -> None:
        accepted = self._append(events)
        if accepted is None and len(events) > 1:
            self._send(events[: len(events) // 2])
            self._send(events[len(events) // 2 :])
            return
        self.sequence += len(events)
        if not accepted:
            self._count_loss(events, "spool full" if accepted is False else "event too large")

    def _append(self, events: list[Event]) -> bool | None:
        """Whether the spool took the events, or None if they are too large for one record."""
        batch = Batch(self._keys.engine, self._replica, self.boot, self.sequence, events)
        encoded = encode_batch(batch, self._keys.batch)
        if encoded.plain_bytes > MAX_BATCH_BYTES or len(encoded.data) > MAX_RECORD_BYTES - 4096:
            return None
        return self._spool.append(Record(self._keys.engine, encoded.headers, encoded.data))

    def _report_loss(self) -> None:
        if self._unreported and self._append([self._unreported]):
            self.sequence += 1
            self._unreported = None

    def _count_loss(self, events: list[Event], reason: str) -> None:
        self.dropped += len(events)
        times = [event.at for event in events]
        earlier = self._unreported or EventLoss(0, min(times), 0, reason)
        self._unreported = EventLoss(
            max(earlier.at, *times), min(earlier.since, *times), earlier.count + len(events), reason
        )
