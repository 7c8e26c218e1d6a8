"""Spool to a durable SQLite ledger, beside `eventsourcing`; then the cost of projecting."""

import statistics
import subprocess
import sys
import time
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from benchmarks import peer, workload
from benchmarks.timing import Spent, rate, ratio, spent, timed, total
from ingest.consuming.consumer import Consumer
from ingest.sending.emitter import BATCH_EVENTS, Emitter
from ingest.transport.spool import SpoolSource
from ledger import projections
from ledger.home import Home
from ledger.ledger import Ledger

ROUNDS = 20
BATCHES_PER_ROUND = 25
TRICKLES = 48
EVENTS_PER_TRICKLE = 20

# A process inherits its parent's peak, so a small one stands between this and the consumer.
_PRINT_PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_maxrss * (1 if sys.platform == "darwin" else 1024), used.ru_utime + used.ru_stime)
"""


def run(scratch: Path) -> None:
    _speed(scratch)
    _trickle(scratch)


def new_home(folder: Path, database_url: str | None = None) -> Home:
    with Ledger(Home(folder, database_url)) as ledger:
        ledger.apply_policy(workload.POLICY, "policy", "benchmark")
    return ledger.home


class Took(NamedTuple):
    seconds: float
    peak_bytes: int
    output: str
    processor_seconds: float


def consume_in_a_process(home: Home) -> Took:
    """Start-up and projections included."""
    return in_a_process("cacheledger", "consume", "--once", "--home", str(home.folder))


def in_a_process(module: str, *arguments: str) -> Took:
    started = time.perf_counter()
    command = [sys.executable, "-c", _PRINT_PEAK, sys.executable, "-m", module, *arguments]
    output, _, used = subprocess.check_output(command, text=True).rstrip().rpartition("\n")
    peak_bytes, processor_seconds = used.split()
    return Took(time.perf_counter() - started, int(peak_bytes), output, float(processor_seconds))


def _speed(scratch: Path) -> None:
    """The two take turns, so that a busy moment on the machine slows both."""
    home, theirs = new_home(scratch / "speed"), peer.sqlite_store(scratch / "peer.db")
    emitter = Emitter(home.engine_keys(workload.ENGINE), home.spool)
    count = ROUNDS * BATCHES_PER_ROUND * BATCH_EVENTS
    events = workload.generate(count, emitter.boot)
    rounds: dict[str, list[Spent]] = {"peer": [], "ledger": [], "projections": []}
    with Ledger(home) as ledger, Consumer(ledger, partial(SpoolSource, home.spool)) as consumer:
        for _ in range(ROUNDS):
            puts = []
            for _ in range(BATCHES_PER_ROUND):
                batch = list(islice(events, BATCH_EVENTS))
                puts.append(spent(partial(theirs.put, peer.as_domain_events(batch, emitter.sequence))))
                for event in batch:
                    emitter.emit(event)
            rounds["peer"].append(total(puts))
            rounds["ledger"].append(spent(consumer.drain))
            rounds["projections"].append(spent(partial(projections.catch_up, ledger)))
        assert consumer.counts["events"] == count
    print(f"eventsourcing on SQLite: {rate(count, rounds['peer'])}")
    print(f"spool to ledger: {rate(count, rounds['ledger'])}")
    print(f"  beside eventsourcing (target: 4x): {ratio(rounds['ledger'], rounds['peer'])}")
    print(f"projecting: {rate(count, rounds['projections'])}")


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
