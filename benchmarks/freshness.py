"""The delay until a report can read an event, at 10,000 events a second, on Kafka and PostgreSQL.

It uses the real emitter, spool, forwarder, `cacheledger consume`, and the reports' reader.
An event is timed from when it was due, so a sender that falls behind does not hide the delay.
"""

import multiprocessing
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from dataclasses import replace
from itertools import islice
from multiprocessing.connection import Connection
from pathlib import Path
from statistics import quantiles

from benchmarks import servers, workload
from benchmarks.ingest import new_home
from cacheledger.clock import now_ms
from cacheledger.core.events import Hit
from cacheledger.home import Home
from cacheledger.transport.emitter import Emitter
from cacheledger.transport.kafka import Forwarder
from ledger.access import EVERYONE
from ledger.analytics.reader import LedgerReader
from ledger.ledger import Ledger

RATE = 10_000
SECONDS = 90
WARM_UP_EVENTS = 100
EVENTS = WARM_UP_EVENTS + RATE * SECONDS
EVENTS_PER_TICK = 100
POLL_INTERVAL_S = 0.25
TIMEOUT_S = 300
BOOT = "f" * 16


def run(scratch: Path) -> None:
    if how_to_install := servers.missing():
        print(f"skipped: {how_to_install}")
        return
    hits = [n for n, each in enumerate(workload.generate(EVENTS, BOOT), -WARM_UP_EVENTS) if type(each) is Hit]
    warm_up_hits = sum(n < 0 for n in hits)
    with servers.running(scratch) as (kafka, postgres), ExitStack() as stack:
        home = replace(new_home(scratch / "home", postgres.create_database()), kafka_url=kafka.topic_url())
        urls = {"CACHELEDGER_DATABASE_URL": home.database, "CACHELEDGER_KAFKA_URL": home.kafka_url}
        command = [sys.executable, "-m", "cacheledger", "consume", "--home", str(home.folder)]
        consumer = stack.enter_context(subprocess.Popen(command, env=os.environ | urls))
        stack.callback(consumer.terminate)
        context = multiprocessing.get_context("spawn")
        pipe, child_end = context.Pipe()
        engine = context.Process(target=_run_engine, args=(child_end, home, scratch / "spool"))
        engine.start()
        stack.callback(engine.join)
        stack.callback(engine.kill)
        ledger = stack.enter_context(Ledger(home))
        _poll_for_hits(ledger, warm_up_hits)
        pipe.send(began := time.time())
        seen_at = _poll_for_hits(ledger, len(hits))
    delays = [at - (began + n / RATE) for n, at in zip(hits, seen_at, strict=True)][warm_up_hits:]
    percentiles = quantiles(delays, n=100)
    print(
        f"{len(delays):,} hits among {RATE * SECONDS:,} events, from due to read (target: p99 under 2 s): "
        f"median {percentiles[49]:.2f} s, p99 {percentiles[98]:.2f} s, worst {max(delays):.2f} s"
    )


def _poll_for_hits(ledger: Ledger, hits: int) -> list[float]:
    """Returns the time at which a query first counted each hit. One engine's hits arrive in order."""
    seen_at: list[float] = []
    deadline = time.monotonic() + SECONDS + TIMEOUT_S
    while len(seen_at) < hits:
        if time.monotonic() > deadline:
            raise TimeoutError(f"only {len(seen_at):,} of {hits:,} hits arrived")
        time.sleep(POLL_INTERVAL_S)
        with LedgerReader(ledger, EVERYONE, wait=False) as reader:
            count = reader.row("SELECT count(*) AS hits FROM hits")["hits"]
        seen_at += [time.time()] * (count - len(seen_at))
    return seen_at


def _run_engine(pipe: Connection, home: Home, spool: Path) -> None:
    emitter = Emitter(home.engine_keys(workload.ENGINE), spool, boot=BOOT)
    Forwarder(spool, home.kafka_url).start()
    events = workload.generate(EVENTS, BOOT)
    for event in islice(events, WARM_UP_EVENTS):
        emitter.emit(event)
    emitter.flush()
    began, sent = pipe.recv(), 0
    while True:
        sent += EVENTS_PER_TICK
        time.sleep(max(0.0, began + sent / RATE - time.time()))
        for event in islice(events, EVENTS_PER_TICK):
            emitter.emit(event)
        emitter.tick(now_ms())
