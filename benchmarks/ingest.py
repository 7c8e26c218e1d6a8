"""Spool to a durable SQLite ledger, beside `eventsourcing`; then bytes on disk and the consumer's memory."""

import statistics
import subprocess
import sys
import time
from collections import Counter
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from benchmarks import peer, workload
from benchmarks.timing import timed
from ingest.consuming.consumer import Consumer
from ingest.sending.emitter import BATCH_EVENTS, Emitter
from ingest.transport.spool import SpoolSource
from ledger import projections
from ledger.home import Home
from ledger.ledger import Ledger

ROUNDS = 20
BATCHES_PER_ROUND = 10
TRICKLES = 48
EVENTS_PER_TRICKLE = 20

# A process inherits its parent's peak, so a small one stands between this and the consumer.
_PRINT_PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024))
"""


def run(scratch: Path) -> None:
    _speed(scratch)
    _trickle(scratch)
    for count in (500_000, 2_000_000):
        home = new_home(scratch / f"memory-{count}")
        workload.fill_spool(home, count)
        seconds, peak_bytes = consume_in_a_process(home)
        print(
            f"{count:,} events through `consume --once`: {count / seconds:,.0f} events/s, "
            f"peak memory {peak_bytes / 1e6:.0f} MB, {disk_bytes(home) / count:.0f} bytes an event on disk"
        )


def new_home(folder: Path) -> Home:
    with Ledger(Home(folder)) as ledger:
        ledger.apply_policy(workload.POLICY, "policy", "benchmark")
    return ledger.home


def consume_in_a_process(home: Home) -> tuple[float, int]:
    """Seconds taken and peak resident bytes, projections included."""
    return in_a_process("cacheledger", "consume", "--once", "--home", str(home.folder))[:2]


class Took(NamedTuple):
    seconds: float
    peak_bytes: int
    output: str


def in_a_process(module: str, *arguments: str) -> Took:
    started = time.perf_counter()
    command = [sys.executable, "-c", _PRINT_PEAK, sys.executable, "-m", module, *arguments]
    output, _, peak_bytes = subprocess.check_output(command, text=True).rstrip().rpartition("\n")
    return Took(time.perf_counter() - started, int(peak_bytes), output)


def disk_bytes(home: Home) -> int:
    return sum(path.stat().st_size for path in home.folder.rglob("*") if path.is_file())


def _speed(scratch: Path) -> None:
    """The two take turns, so that a busy moment on the machine slows both."""
    home, theirs = new_home(scratch / "speed"), peer.sqlite_store(scratch / "peer.db")
    emitter = Emitter(home.engine_keys(workload.ENGINE), home.spool)
    count = ROUNDS * BATCHES_PER_ROUND * BATCH_EVENTS
    events = workload.generate(count, emitter.boot)
    rounds: list[Counter[str]] = []
    with Ledger(home) as ledger, Consumer(ledger, partial(SpoolSource, home.spool)) as consumer:
        for _ in range(ROUNDS):
            rounds.append(spent := Counter())
            for _ in range(BATCHES_PER_ROUND):
                batch = list(islice(events, BATCH_EVENTS))
                spent["peer"] += timed(partial(theirs.put, peer.as_domain_events(batch, emitter.sequence)))
                for event in batch:
                    emitter.emit(event)
            spent["ledger"] = timed(consumer.drain)
            spent["projections"] = timed(partial(projections.catch_up, ledger))
        assert consumer.counts["events"] == count
    total = sum(rounds, Counter[str]())
    ratios = sorted(each["peer"] / each["ledger"] for each in rounds)
    print(f"eventsourcing on SQLite: {count / total['peer']:,.0f} events/s")
    print(
        f"spool to ledger: {count / total['ledger']:,.0f} events/s, {total['peer'] / total['ledger']:.1f}x "
        f"(rounds: {ratios[0]:.1f}x to {ratios[-1]:.1f}x, median {statistics.median(ratios):.1f}x)"
    )
    print(f"projections alone: {count / total['projections']:,.0f} events/s")
    both = total["ledger"] + total["projections"]
    print(f"with Parquet projections too: {count / both:,.0f} events/s, {total['peer'] / both:.1f}x")


def _trickle(scratch: Path) -> None:
    """Light traffic, where the cost of a catch-up is nearly all fixed."""
    home = new_home(scratch / "trickle")
    emitter = Emitter(home.engine_keys(workload.ENGINE), home.spool)
    events, seconds = workload.generate(TRICKLES * EVENTS_PER_TRICKLE, emitter.boot), []
    with Ledger(home) as ledger, Consumer(ledger, partial(SpoolSource, home.spool)) as consumer:
        for _ in range(TRICKLES):
            for event in islice(events, EVENTS_PER_TRICKLE):
                emitter.emit(event)
            emitter.flush()
            consumer.drain()
            seconds.append(timed(partial(projections.catch_up, ledger)))
        assert consumer.counts["events"] == TRICKLES * EVENTS_PER_TRICKLE
    print(f"projecting {EVENTS_PER_TRICKLE} new events: median {statistics.median(seconds) * 1e3:.0f} ms")
