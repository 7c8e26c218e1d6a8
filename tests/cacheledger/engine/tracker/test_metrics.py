"""The tracker's endpoint, on the real tracker process."""

import json
import os
import signal
import socket
import subprocess
import sys
from array import array

import pytest
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from cacheledger.clock import now_ms
from cacheledger.core.events import Acknowledgement, CacheContract, DecisionEvent, SegmentRestriction
from cacheledger.engine.messages import (
    ControlsAdopted,
    MessagesLost,
    ReplicaStarted,
    RequestAdmitted,
    RequestFinished,
    encode_message,
)
from cacheledger.engine.settings import read_settings
from cacheledger.engine.tracker import metrics
from cacheledger.engine.tracker.project_metrics import MAX_PROJECTS
from cacheledger.transport.emitter import Emitter
from ingest.consumer.pipeline import drain_spool
from tests.support import sglang
from tests.support.events import T0, hit
from tests.support.monitoring import get, samples, scrape
from tests.support.servers import wait_until


def test_a_tracker_waits_for_its_port_counts_and_outlasts_sigterm_to_end_its_boot(ledger, home, tmp_path):
    log, now, (orders, orders_end) = tmp_path / "log", now_ms(), os.pipe()
    taken = socket.create_server(("127.0.0.1", 0))
    port = taken.getsockname()[1]
    settings = {"HOME": home.folder, "ENGINE": "dubai", "ENGINE_LISTEN": port - 1, "LOG_FORMAT": "json"}
    options = {
        "env": sglang.environment(**{f"CACHELEDGER_{name}": value for name, value in settings.items()}),
        "stdin": subprocess.PIPE,
        "bufsize": 0,
        "pass_fds": [orders_end],
    }
    command = [sys.executable, "-m", "cacheledger.engine.tracker", str(orders_end)]
    with taken, log.open("w") as errors, subprocess.Popen(command, stderr=errors, **options) as tracker:
        os.close(orders_end)
        tracker.stdin.write(encode_message(ReplicaStarted(1, CacheContract("m"), [], [])))
        wait_until(lambda: "cannot listen" in log.read_text(), "word of the port")
        taken.close()
        first = json.loads(log.read_text().splitlines()[0])
        assert (first["service"], first["engine"]) == ("tracker", "dubai")
        os.kill(first["process"], signal.SIGTERM)
        admitted = RequestAdmitted(
            now, 1, None, "r", 0, array("q", range(10)).tobytes(), (None, None), (4, 0, 0)
        )
        for message in (
            admitted,
            RequestFinished(now, 1, b"", None, False),
            MessagesLost(now, 6, "hand-off full", []),
        ):
            tracker.stdin.write(encode_message(message))
        expected = {
            "engine_info dubai observe 1": 1,
            "engine_requests_total": 1,
            "engine_unlabelled_requests_total": 1,
            "engine_prompt_tokens_total": 10,
            "engine_cached_tokens_total": 4,
            "engine_dropped_events_total tracker": 6,
        }
        wait_until(lambda: scrape(port).items() >= expected.items(), "the tracker's figures")
        assert get(port, "/readyz") == (200, "ok\n")
    with os.fdopen(orders, "rb") as pipe:
        pipe.read()  # It ends with the tracker.
    drain_spool(ledger, home.spool)
    assert [boot.stopped for boot in ledger.boots()] == [True]


def test_decisions_and_a_full_spool_are_counted(home, monkeypatch):
    monkeypatch.setenv("CACHELEDGER_ENGINE", "dubai")
    monkeypatch.setenv("CACHELEDGER_MODE", "enforce")
    monkeypatch.setattr(metrics, "SPOOL_BYTES", 1)
    settings = read_settings(home)
    emitter = Emitter(settings.keys, home.spool, spool_bytes=4000)
    counted = metrics.ReplicaMetrics(settings, 0, emitter, None)
    counted.emit(Acknowledgement(T0, 7))
    counted.emit(
        DecisionEvent(T0, "r", "alpha", "uncached", restrictions=(SegmentRestriction(0, "stale_controls"),))
    )
    emitter.flush()
    for _ in range(100):
        counted.emit(hit(os.urandom(100).hex()))
    emitter.close(None)
    expected = {
        "engine_controls_version": 7,
        "engine_decisions_total uncached": 1,
        "engine_restrictions_total stale_controls": 1,
        "engine_restrictions_total fault": 0,
        "engine_dropped_events_total spool": 100,
        "engine_ready": 0,
    }
    found = samples(counted.collect())
    assert {name: found[name] for name in expected} == expected


def test_sglangs_own_processes_leave_prometheus_client_for_sglang_to_set_up():
    modules = ("frontend.enforcing_hooks", "scheduler.hooks", "scheduler.cache_keys", "unsupported_flags")
    imports = ", ".join(f"sglang_hooks.{each}" for each in modules)
    code = f"import sys, {imports}; assert 'prometheus_client' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], env=sglang.environment(), check=True)


@pytest.fixture
def enforcing_metrics(home, monkeypatch):
    monkeypatch.setenv("CACHELEDGER_ENGINE", "dubai")
    monkeypatch.setenv("CACHELEDGER_MODE", "enforce")
    settings = read_settings(home)
    emitter = Emitter(settings.keys, home.spool)
    yield metrics.ReplicaMetrics(settings, 0, emitter, None)
    emitter.close(None)


def test_the_worst_live_workers_status_shows_and_leaves_the_replica_ready(enforcing_metrics):
    def status():
        found = samples(enforcing_metrics.collect())
        assert found["engine_ready"] == 1
        [current] = (name for name in ("fresh", "grace", "stale") if found[f"engine_controls_status {name}"])
        return current

    def report(at, worker, reported):
        enforcing_metrics.on_controls_adopted(ControlsAdopted(at, 1, (), worker, 2, reported))
        return status()

    assert status() == "stale" and "caching is off" in enforcing_metrics.warning()
    assert [report(1, 11, "grace"), report(2, 12, "fresh")] == ["grace", "grace"]
    assert "last known" in enforcing_metrics.warning()
    assert report(3, 13, "fresh") == "fresh" and enforcing_metrics.warning() is None


def test_projects_past_the_cap_share_one_label_and_names_stay_text(enforcing_metrics):
    awkward = 'a"} 1\ncacheledger_engine_ready{x="\\'
    for project in (awkward, *(f"p{number}" for number in range(MAX_PROJECTS + 9)), awkward):
        enforcing_metrics.emit(hit(project=project, prompt=100, cached=40, output_tokens=7))
    found = samples(text_string_to_metric_families(generate_latest(enforcing_metrics).decode()))
    counters = ("requests", "prompt_tokens", "cached_tokens", "output_tokens")
    assert [found[f"engine_project_{name}_total alpha {awkward}"] for name in counters] == [2, 200, 80, 14]
    assert found["engine_project_requests_total (other) (other)"] == 10
    prompts = [value for name, value in found.items() if name.startswith("engine_project_prompt")]
    assert (len(prompts), sum(prompts)) == (MAX_PROJECTS + 1, found["engine_prompt_tokens_total"])
