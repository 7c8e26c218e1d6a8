import time
from collections.abc import Callable, Sequence
from typing import NamedTuple


class Spent(NamedTuple):
    """Other work on the machine stretches the first, and hardly the second."""

    wall_s: float
    processor_s: float


def timed(work: Callable[[], object]) -> float:
    """Seconds on the wall clock."""
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def spent(work: Callable[[], object]) -> Spent:
    """Processor time is that of all this process's threads."""
    started = time.process_time()
    return Spent(timed(work), time.process_time() - started)


def total(rounds: Sequence[Spent]) -> Spent:
    return Spent(*map(sum, zip(*rounds, strict=True)))


def rate(events: int, rounds: Sequence[Spent]) -> str:
    wall_s, processor_s = total(rounds)
    return f"{events / wall_s:,.0f} events/s, {processor_s / events * 1e6:.1f} processor us an event"


def ratio(ours: Sequence[Spent], theirs: Sequence[Spent]) -> str:
    """How many times as fast the first is, over rounds of equal work."""
    each = sorted(other.wall_s / one.wall_s for one, other in zip(ours, theirs, strict=True))
    wall, processor = (other / one for one, other in zip(total(ours), total(theirs), strict=True))
    return f"{wall:.2f}x (rounds from {each[0]:.1f}x to {each[-1]:.1f}x), {processor:.2f}x in processor time"
