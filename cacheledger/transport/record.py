"""The records that the spool and Kafka carry, and the interface through which the consumer reads them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

MAX_RECORD_BYTES = 900 * 1024  # of data; with key and headers, a record stays under Kafka's default 1 MiB
MAX_ENVELOPE_BYTES = 16 * 1024  # of key and headers together
POLL_BYTES = 1024 * 1024  # a poll returns no more records once it has this much data
POLL_RECORDS = 500


@dataclass(frozen=True, slots=True)
class Record:
    """A keyed message. Records with the same key are delivered in order."""

    key: str
    headers: dict[str, str]
    data: bytes


@dataclass(frozen=True, slots=True)
class Delivery:
    """A record that was read, or a description in `damage` of why none could be read at this position.

    `position` is where reading of `source` resumes after it. `log` is the ledger's log that it belongs in.
    `skew_ms` is how far the sender's clock was ahead of the broker's, if there is a broker.
    """

    source: str
    log: str
    position: int
    record: Record | None
    damage: str | None = None
    skew_ms: int | None = None


ClaimSource = Callable[[str, str], int | None]
"""Given (source, log), returns the read position stored in the ledger, or None for a new source."""


class RecordSource(Protocol):
    """Where the consumer reads from. Use it from one thread, on which it also calls its `ClaimSource`."""

    def poll(self, timeout_s: float) -> list[Delivery]:
        """Waits up to the timeout for deliveries, in order within each source. A failed claim is raised."""

    def done(self, deliveries: Sequence[Delivery]) -> None:
        """Confirms that these deliveries, and all earlier ones of their sources, are stored durably."""

    def lag(self) -> dict[str, int]:
        """Returns how much of each source is unread: bytes for a spool, and records for Kafka."""

    def rewind(self) -> None:
        """Make the next poll claim every source again, and resume from the stored positions."""

    def close(self) -> None: ...


def oversize_reason(record: Record) -> str | None:
    """Returns why the record is too large for any transport, or None if it fits."""
    if len(record.data) > MAX_RECORD_BYTES:
        return f"oversized record: {len(record.data)} bytes of data, and the limit is {MAX_RECORD_BYTES}"
    return None
