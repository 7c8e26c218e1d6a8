"""An outage of the ledger, as an engine and a client see it."""

import logging
import shutil

import pytest

from cacheledger.client.connection import LedgerConnection
from cacheledger.client.preview import preview_decision
from cacheledger.client.segments import Segment
from cacheledger.core.context import Context
from cacheledger.core.controls import Controls, ControlsHeartbeat, PolicyText, sign_controls
from cacheledger.core.enforcement.ruling import EngineFacts
from cacheledger.core.keys import Key
from cacheledger.engine.frontend.controls_log import ControlsStatusLog
from cacheledger.transport.controls.channel import controls_folder, open_channel
from cacheledger.transport.controls.receiver import ControlsReceiver
from cacheledger.transport.controls.signed_policy import SignedPolicy
from tests.support.clock import FakeClock
from tests.support.events import POLICY, T0

GRACE = "\n[enforcement]\noutage_grace_s = 3600\n"


class Host:
    """A receiver with no thread, and a ledger that signs whatever the test says."""

    def __init__(self, home, more_policy=GRACE):
        self.home, self.clock, self.policy = home, FakeClock(T0), POLICY + more_policy
        self.restart()
        self.publish(5)

    def restart(self):
        self.receiver = ControlsReceiver(self.home, self.home.engine_keys("dubai"), clock=self.clock)
        self.signed = SignedPolicy(self.receiver.state)
        self.receiver.load_local_copy()

    def publish(self, version):
        self._send("controls", Controls("l", version, self.clock.now_ms(), (PolicyText(1, self.policy),)))

    def heartbeat(self, version, key=None):
        self._send("heartbeat", ControlsHeartbeat("l", version, self.clock.now_ms()), key)

    def _send(self, slot, message, key=None):
        open_channel(self.home).send([(slot, sign_controls(message, key or self.home.key("control")))])
        self.receiver.poll()

    def lose_channel(self):
        for slot in ("controls", "heartbeat"):
            (controls_folder(self.home) / slot).unlink()

    def after(self, seconds):
        self.clock.advance(seconds)
        return self.signed.status(self.clock.now_ms())


def test_the_grace_period_follows_staleness_and_a_heartbeat_ends_it(home):
    host = Host(home)
    assert [host.after(seconds) for seconds in (60, 1, 3599)] == ["fresh", "grace", "grace"]
    assert host.signed.at(host.clock.now_ms())[1].unconfirmed_since == T0
    assert host.after(1) == "stale"
    host.heartbeat(5)
    assert host.after(0) == "fresh"


def test_a_policy_without_the_setting_has_no_grace_period(home):
    assert Host(home, "").after(61) == "stale"


def test_an_engine_that_knows_of_newer_controls_stops_even_after_a_restart(home):
    host = Host(home)
    host.heartbeat(6)
    assert [host.after(0), host.after(100)] == ["stale", "stale"]
    host.lose_channel()
    host.restart()
    assert host.after(20) == "stale"
    host.publish(6)
    assert [host.after(0), host.after(100)] == ["fresh", "grace"]


@pytest.mark.parametrize(("version", "key"), [(5, Key("rotated", b"x" * 32)), (4, None)])
def test_a_ledger_that_is_up_with_another_key_or_was_restored_gives_no_grace_period(home, version, key):
    host = Host(home)
    host.after(5)
    host.heartbeat(version, key)
    assert [host.after(0), host.after(100)] == ["fresh", "stale"]
    host.heartbeat(5)
    assert host.after(100) == "grace"


def test_a_restart_listens_first_and_then_has_only_the_rest_of_the_grace_period(home):
    host = Host(home)
    host.after(86_400)
    host.heartbeat(5)
    host.lose_channel()
    host.after(1800)
    host.restart()
    assert [host.after(seconds) for seconds in (0, 10, 1850, 1)] == ["stale", "grace", "grace", "stale"]


def test_a_restart_with_a_new_home_has_nothing_to_go_on_with(home):
    host = Host(home)
    shutil.rmtree(controls_folder(home))
    host.restart()
    assert host.after(100) == "stale"


def test_the_client_decides_as_the_engine_would(home):
    host = Host(home)
    host.after(600)
    connection = LedgerConnection(home, None, host.clock)

    def decide():
        context, engine = Context("alpha", user="ana"), EngineFacts("dubai", "m")
        return preview_decision(connection, context, [Segment("user", "Hello")], engine, False)

    try:
        decision = decide()
        assert decision.outcome == "cached" and "under the last known controls" in decision.explanation[0]
        host.after(3600)
        assert decide().causes == ("stale_controls",)
    finally:
        connection.close()


def test_each_change_of_status_is_one_line_and_a_normal_start_is_none(caplog):
    caplog.set_level(logging.INFO, "cacheledger")
    log = ControlsStatusLog()
    for second, status in enumerate(["stale", "fresh", "grace", "grace", "stale", "stale", "fresh", "fresh"]):
        log.update(status, "no broker", T0 + second * 1000)
    grace, stale, fresh = caplog.messages
    assert "last known" in grace and "caching is off" in stale and "no broker" in stale and "again" in fresh


def test_an_engine_that_starts_in_an_outage_says_so(caplog):
    log = ControlsStatusLog()
    for second in (0, 9, 10, 11):
        log.update("stale", None, T0 + second * 1000)
    assert len(caplog.messages) == 1 and "cacheledger consume" in caplog.text
