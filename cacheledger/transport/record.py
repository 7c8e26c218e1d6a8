"""What every transport carries, and what the consumer may ask of one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

MAX_RECORD_BYTES = 900 * 1024  # of data; with key and headers, a record stays under Kafka's default 1 MiB
MAX_ENVELOPE_BYTES = 16 * 1024  # of key and headers together
POLL_BYTES = 1024 * 1024  # a poll ends with the record that reaches this
POLL_RECORDS = 500


@dataclass(frozen=True, slots=True)
class Record:
    """Records with one key stay in order."""

    key: str
    headers: dict[str, str]
    data: bytes


@dataclass(frozen=True, slots=True)
class Delivery:
    """One record as read, or `damage` saying why there is none at this place.

    `position` is where reading of `source` resumes after it. `log` names the ledger's log for it.
    `skew_ms` is how far the sender's clock was ahead of the broker's, where there is a broker.
    """

    source: str
    log: str
    position: int
    record: Record | None
    damage: str | None = None
    skew_ms: int | None = None


ClaimSource = Callable[[str, str], int | None]
"""Given (source, log), returns the position stored in the ledger's database, or None if never read."""


class RecordSource(Protocol):
    """Used from one thread, which is also the one that `ClaimSource` is called on."""

    def poll(self, timeout_s: float) -> list[Delivery]:
        """Wait up to the timeout for deliveries, in order within each source. Raises what `ClaimSource` raises."""

    def done(self, deliveries: Sequence[Delivery]) -> None:
        """These, and all before them in their sources, are durable in the ledger."""

    def lag(self) -> dict[str, int]:
        """What is still unread in each source: bytes for a spool, records for Kafka."""

    def rewind(self) -> None:
        """Make the next poll claim every source again, and resume from the stored positions."""

    def close(self) -> None: ...


def oversize_reason(record: Record) -> str | None:
    """Why no transport would carry this record, or None if all do."""
    if len(record.data) > MAX_RECORD_BYTES:
        return f"oversized record: {len(record.data)} bytes of data, and the limit is {MAX_RECORD_BYTES}"
    return None
