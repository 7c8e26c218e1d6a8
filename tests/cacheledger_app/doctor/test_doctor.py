import os
from importlib import metadata

import msgspec
import pytest
from sqlalchemy import text

from cacheledger.clock import now_ms
from cacheledger.home import Home
from cacheledger.transport.kafka import ensure_topic
from cacheledger_app.doctor import controls
from cacheledger_app.doctor.engine_software import check_software
from cacheledger_app.doctor.runner import run_checks
from ledger.ledger import Ledger
from ledger.services.controls.publisher import publish_controls
from tests.support.clock import FakeClock
from tests.support.command import answer, run
from tests.support.events import POLICY, hit, record, send, spool, start


@pytest.fixture(autouse=True)
def long_timeouts(monkeypatch):
    """A heartbeat stays fresh, however slow the machine."""
    monkeypatch.setattr(controls, "FRESH_MS", 600_000)
    monkeypatch.setattr(controls, "LISTEN_S", 60)


def found(home, status, kind="fault"):
    """What each check of that kind says, with its advice."""
    checks = answer(home, "doctor", status=status)["checks"]
    return "\n".join("{check}: {found} {mend}".format_map(each) for each in checks if each["status"] == kind)


def install(monkeypatch, **versions):
    def version(package):
        if package not in versions:
            raise metadata.PackageNotFoundError(package)
        return versions[package]

    monkeypatch.setattr(metadata, "version", version)


def test_a_home_with_no_ledger_is_a_fault_and_is_not_created(home):
    assert "There is no ledger" in run(home, "doctor", status=1).stdout
    assert not home.folder.exists()


def test_a_healthy_installation_passes_and_each_problem_is_named(ledger, home):
    now = now_ms()
    ledger.apply_policy(POLICY, "policy", "ana")
    send(ledger, [start(now, heartbeat_ms=600_000), hit(at=now)])
    assert found(home, 1).startswith("consumer: No consumer has published")
    publish_controls(ledger)
    sizes = ledger.sizes()
    assert [each for each in found(home, 0, "warning").splitlines() if not each.startswith("home")] == []
    assert ledger.sizes() == sizes

    send(ledger, [hit("r2", None, at=now)], first=5)
    spool(home, [record(home, [hit()])])
    for file in home.spool.rglob("*.spool"):
        os.utime(file, (0, 0))
    home.key_file("batch").chmod(0o644)
    warnings = found(home, 0, "warning")
    for words in ("last day: 3.", "50.0% of the last day's", "events have waited", "batch.json let any user"):
        assert words in warnings

    (home.folder / "alerts.toml").write_text("[finance")
    home.key_file("checkpoint").unlink()
    with ledger.database.writing() as connection:
        connection.execute(text("UPDATE logs SET size = 1, edge = zeroblob(32) WHERE name = 'local'"))
    an_hour_later = FakeClock(now_ms() + 3_600_000)
    faults = [each.check for each in run_checks(home, an_hour_later) if each.status == "fault"]
    assert faults == ["signing", "keys", "logs", "consumer", "alerts"]
    assert not home.key_file("checkpoint").exists()


def test_an_engine_is_told_of_a_key_file_from_elsewhere_and_of_a_plugin_left_out(
    ledger, home, tmp_path, monkeypatch
):
    install(monkeypatch, sglang="1.0.1")
    monkeypatch.setenv("CACHELEDGER_ENGINE_KEYS", str(key_file := tmp_path / "engine.json"))
    key_file.write_bytes(msgspec.json.encode(home.engine_keys("dubai")))
    publish_controls(ledger)
    assert "plugin: The settings of dubai are valid" in found(home, 0, "ok")

    key_file.write_bytes(msgspec.json.encode(Home(tmp_path / "other").engine_keys("dubai")))
    monkeypatch.setenv("SGLANG_PLUGINS", "theirs")
    monkeypatch.setenv("CACHELEDGER_MODE", "enforce")
    faults = found(home, 1)
    for words in ("leaves the plugin out", "reject the engine's batches", "does not know"):
        assert words in faults


@pytest.mark.parametrize(
    ("versions", "variables", "problem"),
    [
        ({}, {}, "sglang fault Neither SGLang nor vLLM"),
        ({"vllm": "0.35.0+cpu"}, {"VLLM_PLUGINS": "theirs,cacheledger", "SGLANG_PLUGINS": "theirs"}, None),
        ({"vllm": "0.1.0"}, {}, "vllm warning Version 0.1.0 is untested"),
        ({"vllm": "0.35.0"}, {"VLLM_PLUGINS": ""}, "vllm fault VLLM_PLUGINS"),
        ({"vllm": "0.35.0"}, {"VLLM_PLUGINS": "theirs, cacheledger"}, "vllm fault VLLM_PLUGINS"),
        ({"vllm": "0.35.0", "sglang": "1.0.1"}, {"VLLM_USE_RUST_FRONTEND": "1"}, "vllm fault VLLM_USE_RUST"),
    ],
)
def test_whichever_engine_is_installed_is_checked(monkeypatch, versions, variables, problem):
    install(monkeypatch, **versions)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    problems = [f"{e.check} {e.status} {e.found}" for e in check_software(enforcing=True) if e.status != "ok"]
    assert [each[: len(problem or "")] for each in problems] == ([problem] if problem else [])


def test_the_broker_is_checked_through_sasl_and_tls(tmp_path, kafka, postgres_url):
    home = Home(tmp_path / "home", postgres_url, kafka.secure_topic_url())
    assert "have no topic" in found(home, 1)
    ensure_topic(home.kafka_url)
    with Ledger(home) as ledger:
        ledger.sign()
        publish_controls(ledger)
    passed = found(home, 0, "ok")
    assert "answers over SASL_SSL" in passed and "consumer: The controls, at version" in passed

    compacted = Home(home.folder, postgres_url, kafka.topic_url())
    ensure_topic(compacted.kafka_url, {"cleanup.policy": "compact"})
    assert "Set cleanup.policy=delete" in found(compacted, 1)
    refused = found(Home(home.folder, postgres_url, kafka.secure_topic_url("not-the-password")), 1)
    assert refused.startswith("kafka:") and "not-the-password" not in refused
