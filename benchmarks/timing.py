import time
from collections.abc import Callable, Sequence
from typing import NamedTuple


class Timing(NamedTuple):
    """Other work on the machine stretches the first, and hardly the second."""

    wall_s: float
    processor_s: float


def wall_seconds(work: Callable[[], object]) -> float:
    """Seconds on the wall clock."""
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def time_call(work: Callable[[], object]) -> Timing:
    """Processor time is that of all this process's threads."""
    started = time.process_time()
    return Timing(wall_seconds(work), time.process_time() - started)


def sum_timings(rounds: Sequence[Timing]) -> Timing:
    return Timing(*map(sum, zip(*rounds, strict=True)))


def format_rate(events: int, rounds: Sequence[Timing]) -> str:
    wall_s, processor_s = sum_timings(rounds)
    return f"{events / wall_s:,.0f} events/s, {processor_s / events * 1e6:.1f} processor us an event"


def format_speedup(ours: Sequence[Timing], theirs: Sequence[Timing]) -> str:
    """How many times as fast the first is, over rounds of equal work."""
    each = sorted(other.wall_s / one.wall_s for one, other in zip(ours, theirs, strict=True))
    wall, processor = (other / one for one, other in zip(sum_timings(ours), sum_timings(theirs), strict=True))
    return f"{wall:.2f}x (rounds from {each[0]:.1f}x to {each[-1]:.1f}x), {processor:.2f}x in processor time"
