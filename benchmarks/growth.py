"""The consumer's time per event and peak memory on ten million events, compared with one million."""

from pathlib import Path

from benchmarks import workload
from benchmarks.ingest import consume_in_subprocess, new_home
from cacheledger.core.entries import LOCAL_LOG
from ledger.ledger import Ledger

SMALL, LARGE = 1_000_000, 10_000_000


def run(scratch: Path) -> None:
    """Runs the small size before and after the large one, to expose any drift in the machine's load."""
    before, large, after = (
        _measure_consumer(scratch / str(n), count) for n, count in enumerate((SMALL, LARGE, SMALL))
    )
    wall, processor, memory = (2 * b / (a + c) for a, b, c in zip(before, large, after, strict=True))
    print(
        f"{LARGE:,} compared with {SMALL:,} (target: within 1.2x): time per event {wall:.2f}x, "
        f"processor time {processor:.2f}x, memory {memory:.2f}x"
    )


def _measure_consumer(folder: Path, count: int) -> tuple[float, float, int]:
    """Returns wall and processor microseconds per event, and peak memory in bytes."""
    home = new_home(folder)
    workload.fill_spool(home, count)
    spooled_bytes = _folder_bytes(home.spool)
    usage = consume_in_subprocess(home)
    with Ledger(home) as ledger:
        assert ledger.sizes()[LOCAL_LOG] == count
    wall_us, processor_us = usage.seconds / count * 1e6, usage.processor_seconds / count * 1e6
    projected_bytes = _folder_bytes(home.projections)
    print(
        f"{count:,} events through `consume --once`: {wall_us:.1f} us per event, {processor_us:.1f} of "
        f"processor time, peak memory {usage.peak_bytes / 1e6:.0f} MB\n"
        f"  bytes per event: {spooled_bytes / count:.0f} sent, "
        f"{(_folder_bytes(folder) - projected_bytes) / count:.0f} in the database, "
        f"{projected_bytes / count:.0f} in projections",
        flush=True,
    )
    return wall_us, processor_us, usage.peak_bytes


def _folder_bytes(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
