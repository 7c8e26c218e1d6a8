"""How soon a kill switch reaches an engine while the consumer is busy, and the cost of checking limits."""

import multiprocessing
import os
import statistics
import threading
import time
from multiprocessing.synchronize import Event
from pathlib import Path

from benchmarks.timing import wall_seconds
from cacheledger.clock import now_ms
from cacheledger.core.batches import Batch, encode_batch
from cacheledger.core.controls import ControlTarget
from cacheledger.core.events import Exposure, SegmentLabels
from cacheledger.core.keys import pseudonym
from cacheledger.home import Home
from cacheledger.transport.controls.receiver import ControlsReceiver
from cacheledger.transport.record import Record
from cacheledger.transport.spool import SpoolWriter
from ingest.consumer.pipeline import drain_spool
from ingest.consumer.service import run_consumer
from ledger.access import administrator
from ledger.analytics.projections import catch_up
from ledger.ledger import Ledger
from ledger.services.controls.changes import add_switch
from ledger.services.controls.watcher import ControlWatcher
from ledger.services.transaction import admin_transaction

EVENTS = int(os.environ.get("CACHELEDGER_BENCHMARK_EVENTS", 1_000_000))
BACKLOG_EVENTS = 1_000_000
ACTIONS, PEOPLE, BATCH = 20, 20_000, 1000
POLICY = """effective = 2026-01-01
[[exposure_limits]]
id = "reuses"
reuses = 1000000
[[finding_limits]]
id = "leaks"
findings = 100000000
"""


def run(scratch: Path) -> None:
    _measure_latency("files", Home(scratch / "files"))
    if url := os.environ.get("CACHELEDGER_KAFKA_URL"):
        _measure_latency("Kafka", Home(scratch / "kafka", kafka_url=url))
    else:
        print("Kafka: not measured; set CACHELEDGER_KAFKA_URL to a scratch topic")
    _measure_watcher(Home(scratch / "watch"))


def _spool_exposures(home: Home, first: int, events: int) -> None:
    """Spools only personal exposures, which is the worst case for an exposure limit."""
    key, writer = home.engine_keys("engine"), SpoolWriter(home.spool, f"{first:016x}")
    people = [pseudonym(key.pseudonym, "person", "a", str(n)) for n in range(PEOPLE)]
    labels = [SegmentLabels("user", "user", "personal", "a", person) for person in people]
    for start in range(first, first + events, BATCH):
        now = now_ms()
        exposures = [
            Exposure(now, f"r{n}", 0, 0, 64, labels[n % PEOPLE], "a", "w", "a", 0, now, shared="user")
            for n in range(start, start + BATCH)
        ]
        packed = encode_batch(Batch("engine", 0, "00000000000000aa", start, list(exposures)), key.batch)
        writer.append(Record("engine", packed.headers, packed.data))
    writer.close()


def _consume(home: Home, stop: Event) -> None:
    with Ledger(home) as ledger:
        run_consumer(ledger, stop)  # type: ignore[arg-type]


def _measure_latency(name: str, home: Home) -> None:
    """Records each switch without publishing it, so the consumer process has to notice and publish it."""
    _spool_exposures(home, 0, BACKLOG_EVENTS)
    if home.kafka_url:
        from cacheledger.transport.kafka import Forwarder

        forwarder = Forwarder(home.spool, home.kafka_url)
        forwarder.start()
        forwarder.stop(120)
    changed, spawn = threading.Event(), multiprocessing.get_context("spawn")
    receiver, stop = (
        ControlsReceiver(home, home.engine_keys("engine"), lambda _: changed.set()),
        spawn.Event(),
    )
    consumer = spawn.Process(target=_consume, args=(home, stop))
    with Ledger(home) as ledger:
        consumer.start()
        receiver.start()
        try:
            changed.wait(60)
            while not _count_folded(ledger):
                time.sleep(0.05)
            seconds, busy = [], 0
            for number in range(ACTIONS):
                changed.clear()
                started = time.perf_counter()
                with admin_transaction(ledger, administrator("benchmark")) as transaction:
                    add_switch(transaction, ControlTarget(entity=str(number)), "benchmark")
                changed.wait(60)
                seconds.append(time.perf_counter() - started)
                busy += _count_folded(ledger) < BACKLOG_EVENTS
                time.sleep(0.013 * number)
        finally:
            stop.set()
            receiver.stop()
            consumer.join()
    print(
        f"{name}: from admin action to engine, median {statistics.median(seconds):.2f} s, "
        f"worst {max(seconds):.2f} s; {busy} of {ACTIONS} came while the consumer had a backlog"
    )


def _count_folded(ledger: Ledger) -> int:
    return sum(boot.next_sequence for boot in ledger.boots())


def _measure_watcher(home: Home) -> None:
    with Ledger(home) as ledger:
        idle = ControlWatcher(ledger)
        idle.step()
        idle_s = statistics.median(wall_seconds(idle.step) for _ in range(50))
        print(f"a step with no rule: {idle_s * 1e3:.2f} ms")
        ledger.apply_policy(POLICY, "benchmark", "benchmark")

        def fold(first: int, events: int) -> float:
            _spool_exposures(home, first, events)
            return wall_seconds(lambda: (drain_spool(ledger, home.spool), catch_up(ledger)))

        folding = sum(fold(first, min(EVENTS - first, 1_000_000)) for first in range(0, EVENTS, 1_000_000))
        watcher = ControlWatcher(ledger)
        first_s = wall_seconds(watcher.step)
        steps = []
        for number in range(5):
            fold(EVENTS + number * BATCH, BATCH)
            steps.append(wall_seconds(watcher.step))
        print(
            f"{EVENTS:,} personal exposures, one limit of each kind: the first step {first_s:.2f} s "
            f"({first_s / folding:.1%} of folding and projecting them); "
            f"a step after {BATCH:,} more {statistics.median(steps) * 1e3:.0f} ms"
        )
