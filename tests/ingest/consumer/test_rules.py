"""The example rules, under the real promtool."""

import re
import subprocess
import threading
from pathlib import Path

from prometheus_client import generate_latest

from cacheledger.engine.settings import read_settings
from cacheledger.engine.tracker.metrics import ReplicaMetrics
from cacheledger.home import Home
from cacheledger.transport.emitter import Emitter
from cacheledger.transport.kafka import Forwarder
from ingest.consumer.consumer_metrics import ConsumerMetrics
from ingest.consumer.ledger_metrics import LedgerMetrics
from ledger.services.controls.publisher import ControlsPublisher

ROOT = Path(__file__).parents[3]
EXAMPLES = ROOT / "examples" / "prometheus"
RULES = "".join((EXAMPLES / name).read_text() for name in ("alerts.yml", "objectives.yml"))
CASES = Path(__file__).with_name("rule_cases.yml")


def checked(*command, text=None):
    done = subprocess.run(command, input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_each_alert_fires_on_its_fault_and_none_on_a_healthy_fleet(promtool):
    checked(promtool, "check", "config", EXAMPLES / "prometheus.yml")
    checked(promtool, "test", "rules", CASES)
    assert set(re.findall(r"alert: (\w+)", RULES)) == set(re.findall(r'alertname="(\w+)"', CASES.read_text()))


def test_the_metrics_are_well_formed_and_are_those_that_the_rules_and_the_manual_name(
    promtool, ledger, home, monkeypatch
):
    monkeypatch.setenv("CACHELEDGER_ENGINE", "dubai")
    monkeypatch.setenv("CACHELEDGER_MODE", "enforce")
    unused, stop = "kafka://127.0.0.1:1/never-contacted", threading.Event()
    settings, ledger_metrics, on_kafka = (
        read_settings(home),
        LedgerMetrics(ledger),
        ConsumerMetrics(Home(home.folder, None, unused), stop, ledger.clock),
    )
    ledger_metrics.refresh()
    on_kafka.publisher = ControlsPublisher(ledger)
    emitter = Emitter(settings.keys, home.spool)
    meter = ReplicaMetrics(settings, 0, emitter, Forwarder(home.spool, unused))
    served = set()
    for collector in (ledger_metrics, on_kafka, ConsumerMetrics(home, stop, ledger.clock), meter):
        text = generate_latest(collector).decode()
        checked(promtool, "check", "metrics", text=text)
        served |= set(re.findall(r"# TYPE cacheledger_(\w+)", text))
    emitter.close(None)
    assert set(re.findall(r"\bcacheledger_((?:consumer|engine|ledger)_\w+)", RULES)) <= served
    manual = (ROOT / "docs" / "operations.md").read_text()
    assert set(re.findall(r"`((?:consumer|engine|ledger)_\w+)", manual)) == served
