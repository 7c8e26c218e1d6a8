"""Whether the consumer slows or swells as its ledger grows: ten million events beside one million."""

from pathlib import Path

from benchmarks import workload
from benchmarks.ingest import consume_in_subprocess, new_home
from cacheledger.core.entries import LOCAL_LOG
from ledger.ledger import Ledger

SMALL, LARGE = 1_000_000, 10_000_000


def run(scratch: Path) -> None:
    """The small run comes before and after the large one, so that a drift in the machine's load shows."""
    before, large, after = (
        _measure_consumer(scratch / str(n), count) for n, count in enumerate((SMALL, LARGE, SMALL))
    )
    wall, processor, memory = (2 * b / (a + c) for a, b, c in zip(before, large, after, strict=True))
    print(
        f"{LARGE:,} beside {SMALL:,} (target: within 1.2x): time an event {wall:.2f}x, "
        f"processor time {processor:.2f}x, memory {memory:.2f}x"
    )


def _measure_consumer(folder: Path, count: int) -> tuple[float, float, int]:
    """Wall and processor microseconds an event, and peak bytes."""
    home = new_home(folder)
    workload.fill_spool(home, count)
    spooled_bytes = _folder_bytes(home.spool)
    took = consume_in_subprocess(home)
    with Ledger(home) as ledger:
        assert ledger.sizes()[LOCAL_LOG] == count
    wall_us, processor_us = took.seconds / count * 1e6, took.processor_seconds / count * 1e6
    projected_bytes = _folder_bytes(home.projections)
    print(
        f"{count:,} events through `consume --once`: {wall_us:.1f} us an event, {processor_us:.1f} of "
        f"processor time, peak memory {took.peak_bytes / 1e6:.0f} MB\n"
        f"  bytes an event: {spooled_bytes / count:.0f} sent, "
        f"{(_folder_bytes(folder) - projected_bytes) / count:.0f} in the database, "
        f"{projected_bytes / count:.0f} in projections",
        flush=True,
    )
    return wall_us, processor_us, took.peak_bytes


def _folder_bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
