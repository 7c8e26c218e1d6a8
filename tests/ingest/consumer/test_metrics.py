import json
import math
import os
import signal
import socket
import subprocess
import sys
import threading
from decimal import Decimal

import pytest

from cacheledger.core.errors import BadInput
from cacheledger.core.events import EventLoss
from cacheledger.core.money.budgets import Budget, BudgetsLoaded, BudgetTarget
from cacheledger.core.times import HOUR_MS
from cacheledger.monitoring.address import ListenAddress
from ingest.consumer.consumer_metrics import STALLED_S, ConsumerMetrics
from ingest.consumer.ledger_metrics import LedgerMetrics
from tests.support.clock import FakeClock
from tests.support.command import run
from tests.support.events import POLICY, exposure, hit, record, send, spool, start
from tests.support.monitoring import get, samples, scrape
from tests.support.servers import free_ports, wait_until


def test_the_ledgers_metrics_give_gaps_drops_hit_rate_findings_and_budget_use(ledger):
    ledger.clock = FakeClock()
    now = ledger.clock.now_ms()
    ledger.apply_policy(POLICY + 'berlin = { jurisdiction = "de", replicas = 2 }', "policy", "ana")
    budgets = (
        Budget(target=BudgetTarget(entity="alpha"), amount=Decimal(1000), unit="tokens", period="year"),
        Budget(target=BudgetTarget(entity="beta"), amount=Decimal(0), unit="tokens"),
        Budget(target=BudgetTarget(), amount=Decimal(5), unit="USD"),
    )
    ledger.record(BudgetsLoaded(budgets, "budgets.csv"), "ana")
    hits = [
        hit("r1", prompt=300, cached=100, at=now),
        hit("r2", "beta", 100, 64, now),
        hit("r3", None, 10, None, now),
    ]
    send(ledger, [start(now), *hits, exposure("r2", "beta", at=now)])
    send(ledger, [EventLoss(now, now, 3, "spool full")], first=12)

    ledger.clock.set(now + 1)
    metrics = LedgerMetrics(ledger)
    metrics.refresh()
    found = samples(metrics.collect())
    expected = {
        "ledger_missing_events dubai": 7,
        "ledger_missing_events berlin": 0,
        "ledger_dropped_events_total dubai": 3,
        "ledger_replicas dubai running": 1,
        "ledger_replicas berlin never_heard": 2,
        "ledger_recent_requests dubai": 3,
        "ledger_recent_unlabelled_requests dubai": 1,
        "ledger_recent_hit_ratio dubai": 164 / 400,
        "ledger_recent_findings cross_entity violation": 1,
    }
    assert {name: found.get(name) for name in expected} == expected
    assert {name: value for name, value in found.items() if "budget" in name} == {
        "ledger_budget_used_ratio year entity=alpha tokens": 0.3,
        "ledger_budget_used_ratio month entity=beta tokens": math.inf,
    }

    ledger.clock.set(now + 2 * HOUR_MS)
    metrics.refresh()
    later = samples(metrics.collect())
    assert later["ledger_replicas dubai silent"] == 1 and later["ledger_missing_events dubai"] == 7
    assert not [name for name in later if "recent" in name]


def test_a_consumer_serves_its_figures_logs_json_and_stops_cleanly(home, tmp_path):
    (port,) = free_ports(1)
    batch = record(home, [start(), hit("r1"), hit("r2")])
    spool(home, [batch, batch, record(home, [hit("other")])])
    command = [sys.executable, "-m", "cacheledger", "consume", "--home", home.folder, "--listen", str(port)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=os.environ | {"CACHELEDGER_LOG_FORMAT": "json"}, **pipes) as consumer:
        try:
            expected = {
                "consumer_ready": 1,
                "consumer_events_total": 3,
                "consumer_repeats_total": 1,
                "consumer_set_aside_total": 1,
                "consumer_lag_bytes": 0,
            }
            wait_until(lambda: scrape(port).items() >= expected.items(), "the consumer's figures")
            for name in ("consumer_controls_published", "ledger_surveyed"):
                wait_until(lambda name=name: scrape(port)[f"{name}_timestamp_seconds"], name)
            assert [get(port, path)[0] for path in ("/healthz", "/readyz", "/")] == [200, 200, 404]
        finally:
            consumer.send_signal(signal.SIGTERM)
        lines = [json.loads(line) for line in consumer.communicate(timeout=60)[1].splitlines()]
    assert consumer.returncode == 0
    assert (
        lines[-1].items()
        >= {"level": "info", "service": "consumer", "message": "stopped", "events": 3}.items()
    )


def test_a_consumer_that_is_stuck_in_one_step_is_not_ready(home):
    clock = FakeClock()
    metrics = ConsumerMetrics(home, threading.Event(), clock)
    assert metrics.problem() == "starting"
    clock.advance(STALLED_S + 1)
    assert "one step has taken" in metrics.problem()


def test_a_port_that_is_taken_is_refused_before_anything_is_read(home):
    spool(home, [record(home, [hit()])])
    with socket.create_server(("127.0.0.1", 0)) as taken:
        refused = run(home, "consume", "--once", "--listen", taken.getsockname()[1], status=2)
    assert "cannot listen on 127.0.0.1" in refused.stderr
    assert "Folded 1 events" in run(home, "consume", "--once").stdout


def test_an_address_is_on_loopback_unless_it_says_otherwise():
    parsed = [str(ListenAddress.parse(text, "--listen")) for text in (" 9464", "0.0.0.0:80", "[::1]:9464")]
    assert parsed == ["127.0.0.1:9464", "0.0.0.0:80", "[::1]:9464"]
    for text in ("0", "65536", "host", ":9464", "http://host:80", "::1:80", "a..b:80", "a" * 64 + ":80"):
        with pytest.raises(BadInput, match="write PORT or HOST:PORT"):
            ListenAddress.parse(text, "--listen")
