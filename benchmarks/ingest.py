"""Spool to a durable SQLite ledger, beside `eventsourcing`; then bytes on disk and the consumer's memory."""

import os
import statistics
import subprocess
import sys
import time
from collections import Counter
from functools import partial
from itertools import islice
from pathlib import Path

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


def run(scratch: Path) -> None:
    _speed(scratch)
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
    started = time.perf_counter()
    command = [sys.executable, "-m", "cacheledger", "consume", "--once", "--home", str(home.folder)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError("the consumer failed")
    return time.perf_counter() - started, usage.ru_maxrss * 1024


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
    both = total["ledger"] + total["projections"]
    print(f"with Parquet projections too: {count / both:,.0f} events/s, {total['peer'] / both:.1f}x")
