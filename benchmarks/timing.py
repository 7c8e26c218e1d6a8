"""Measures wall and processor time, and formats the results."""

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple


class Timing(NamedTuple):
    """Other load on the machine inflates wall time, but hardly affects processor time."""

    wall_s: float
    processor_s: float


def wall_seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def time_call(work: Callable[[], object]) -> Timing:
    """Times the call. Processor time covers all of this process's threads."""
    started = time.process_time()
    return Timing(wall_seconds(work), time.process_time() - started)


def sum_timings(rounds: Sequence[Timing]) -> Timing:
    return Timing(*map(sum, zip(*rounds, strict=True)))


def format_rate(events: int, rounds: Sequence[Timing]) -> str:
    wall_s, processor_s = sum_timings(rounds)
    return f"{events / wall_s:,.0f} events/s, {processor_s / events * 1e6:.1f} processor us per event"


def format_speedup(measured: Sequence[Timing], baseline: Sequence[Timing]) -> str:
    """Formats how many times as fast `measured` is as `baseline`, over rounds of equal work."""
    ratios = sorted(other.wall_s / one.wall_s for one, other in zip(measured, baseline, strict=True))
    wall, processor = (
        other / one for one, other in zip(sum_timings(measured), sum_timings(baseline), strict=True)
    )
    return (
        f"{wall:.2f}x (rounds from {ratios[0]:.1f}x to {ratios[-1]:.1f}x), {processor:.2f}x in processor time"
    )
