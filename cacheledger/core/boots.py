"""What the ledger knows of one boot of an emitting process: how far it has come, and what is missing."""

from msgspec import Struct
from msgspec.structs import replace

from cacheledger.core.batches import Batch
from cacheledger.core.entries import GapClosed, GapOpened
from cacheledger.core.events import EngineStart, EngineStop, EventOrigin

SKEW_LIMIT_MS = 300_000


class MissingRange(Struct, frozen=True):
    """Sequences `first` to `last`, which happened between two instants. `since` is None at a boot's start."""

    first: int
    last: int
    since: int | None
    until: int


class Boot(Struct, frozen=True, omit_defaults=True):
    boot: str
    engine: str
    replica: int
    first_at: int
    last_at: int
    last_received: int = 0
    next_sequence: int = 0
    missing: tuple[MissingRange, ...] = ()
    origin: EventOrigin | None = None
    """None until the start event has come."""
    heartbeat_ms: int | None = None
    stopped: bool = False
    skew_ms: int | None = None
    """The largest skew past the limit."""

    @classmethod
    def before(cls, batch: Batch) -> "Boot":
        return cls(batch.boot, batch.engine, batch.replica, batch.events[0].at, batch.events[0].at)

    @property
    def alive_at(self) -> int:
        """An instant of its life by a true clock, which orders a replica's boots.

        A clock may have been wrong for only part of a boot, so this takes the end that was surely affected.
        """
        skew_ms = self.skew_ms or 0
        return (self.last_at if skew_ms > 0 else self.first_at) - skew_ms

    def accepts(self, batch: Batch) -> bool:
        """Whether the batch is this boot's, and the ledger holds none of its sequences."""
        return (batch.engine, batch.replica) == (self.engine, self.replica) and (
            batch.first >= self.next_sequence
            or any(gap.first <= batch.first and batch.last <= gap.last for gap in self.missing)
        )


def advance_boot(
    boot: Boot, batch: Batch, received: int, skew_ms: int | None
) -> tuple[Boot, list[GapOpened | GapClosed]]:
    """The boot after a batch that it awaited, and the gap that the batch opens or closes."""
    times = [event.at for event in batch.events]
    earliest, latest = min(times), max(times)
    missing = list(boot.missing)
    notices: list[GapOpened | GapClosed] = []
    if batch.first > boot.next_sequence:
        since = min(boot.last_at, earliest) if boot.next_sequence else None
        missing.append(MissingRange(boot.next_sequence, batch.first - 1, since, latest))
        notices.append(GapOpened(earliest, boot.next_sequence, batch.first - 1))
    elif batch.first < boot.next_sequence:
        place = next(n for n, gap in enumerate(missing) if gap.first <= batch.first <= gap.last)
        gap = missing[place]
        left, right = replace(gap, last=batch.first - 1), replace(gap, first=batch.last + 1)
        missing[place : place + 1] = [rest for rest in (left, right) if rest.first <= rest.last]
        notices.append(GapClosed(earliest, batch.first, batch.last))
    if isinstance(start := batch.events[0], EngineStart):
        boot = replace(boot, origin=start.origin, heartbeat_ms=start.heartbeat_ms)
    return replace(
        boot,
        first_at=min(boot.first_at, earliest),
        last_at=max(boot.last_at, latest),
        last_received=max(boot.last_received, received),
        next_sequence=max(boot.next_sequence, batch.last + 1),
        missing=tuple(missing),
        stopped=boot.stopped or isinstance(batch.events[-1], EngineStop),
        skew_ms=max(boot.skew_ms or 0, skew_ms or 0, key=abs) or None,
    ), notices


def clock_skew_ms(batch: Batch, received: int, measured_ms: int | None) -> int | None:
    """The skew worth flagging. An old event may only be late, so a slow clock needs the transport's word."""
    if measured_ms is not None and abs(measured_ms) > SKEW_LIMIT_MS:
        return measured_ms
    ahead_ms = batch.events[-1].at - received
    return ahead_ms if ahead_ms > SKEW_LIMIT_MS else None
