"""The controls channel and its receiver, tested on files and on a real Kafka broker."""

import subprocess
import sys
import threading
from contextlib import closing, contextmanager
from dataclasses import replace

import pytest

from cacheledger.clock import now_ms
from cacheledger.core.controls import Controls, ControlsHeartbeat, ControlTarget, sign_controls
from cacheledger.core.keys import Key
from cacheledger.home import Home
from cacheledger.transport.controls.channel import open_channel
from cacheledger.transport.controls.receiver import FIRST_CONTROLS_MS, ControlsReceiver
from ingest.consumer.service import run_consumer
from ledger.ledger import Ledger
from ledger.services.controls.publisher import ControlsPublisher, publish_controls
from tests.support.clock import FakeClock
from tests.support.controls import record_control
from tests.support.events import T0, exposure, labels, record, spool
from tests.support.servers import wait_until

POLICY = 'effective = 2026-01-01\npreset = "strict"'


@pytest.fixture(params=["file", pytest.param("kafka", marks=pytest.mark.kafka)])
def home(request, tmp_path):
    url = request.getfixturevalue("kafka").topic_url() if request.param == "kafka" else None
    return Home(tmp_path / "home", kafka_url=url)


@contextmanager
def running_receiver(home):
    changes = []
    receiver = ControlsReceiver(home, home.engine_keys("fra-1"), changes.append)
    receiver.changes = changes
    receiver.start()
    try:
        yield receiver
    finally:
        receiver.stop()


def wait_for_version(receiver, version):
    wait_until(lambda: receiver.changes and receiver.changes[-1].version == version, f"version {version}")
    return receiver.state()


@pytest.fixture
def channel(home):
    with closing(open_channel(home)) as opened:
        yield opened


@contextmanager
def polled_receiver(home):
    """A receiver with no thread, whose clock stands at T0."""
    receiver = ControlsReceiver(home, home.engine_keys("fra-1"), clock=FakeClock(T0))
    receiver.load_local_copy()
    try:
        yield receiver
    finally:
        receiver.stop()


def send(channel, key, *messages, to=None):
    """The receiver `to` reads each message before the next is sent, since a file holds only the last."""
    for message in messages:
        channel.send(
            [("controls" if isinstance(message, Controls) else "heartbeat", sign_controls(message, key))]
        )
        if to:
            wait_until(to.poll, "the message to arrive")


def switch_off(ledger, **target):
    return record_control(ledger, "switch_off", ControlTarget(**target))


def test_a_running_consumer_carries_policies_and_switches_to_an_engine(ledger, home):
    stop = threading.Event()
    consumer = threading.Thread(target=run_consumer, args=(ledger, stop))
    consumer.start()
    try:
        with running_receiver(home) as receiver:
            ledger.apply_policy(POLICY, "p", "ana")
            switch = switch_off(ledger, entity="de")
            state = wait_for_version(receiver, switch + 1)
            assert [each.text for each in state.controls.policies] == [POLICY]
            assert [(each.id, each.target.entity) for each in state.controls.switches] == [(switch, "de")]
            wait_until(lambda: receiver.state().renewed_at > state.renewed_at, "a heartbeat")
            assert receiver.state().controls is state.controls
            assert receiver.state().fresh(now_ms(), 60)
            assert not receiver.state().fresh(now_ms() + 61_000, 60)
    finally:
        stop.set()
        consumer.join()


def test_a_running_consumer_trips_a_limit_and_tells_the_engine(tmp_path):
    home, stop = Home(tmp_path / "home"), threading.Event()
    with Ledger(home) as ledger, running_receiver(home) as receiver:
        ledger.apply_policy(f'{POLICY}\n[[exposure_limits]]\nid = "once"\nreuses = 1', "p", "ana")
        consumer = threading.Thread(target=run_consumer, args=(ledger, stop))
        consumer.start()
        try:
            personal = labels(sensitivity="personal", person="k:noor")
            spool(home, [record(home, [exposure(at=now_ms() + 1, of=personal)])])
            wait_until(lambda: receiver.changes and receiver.changes[-1].switches, "the kill switch")
        finally:
            stop.set()
            consumer.join()
    assert receiver.changes[-1].switches[0].target.people == ("k:noor",)


def test_two_publishers_give_each_version_once_and_in_order(ledger, home):
    with (
        Ledger(home) as other,
        ControlsPublisher(ledger),
        ControlsPublisher(other),
        running_receiver(home) as receiver,
    ):
        for name in "abcde":
            last = switch_off(ledger, entity=name)
            wait_for_version(receiver, last + 1)
        assert len(wait_for_version(receiver, last + 1).controls.switches) == 5
        versions = [each.version for each in receiver.changes]
        assert versions == sorted(set(versions))


def test_an_engine_that_starts_later_finds_the_switch(ledger, home):
    switch_off(ledger)
    version = publish_controls(ledger)
    with running_receiver(home) as receiver:
        assert wait_for_version(receiver, version).controls.switches[0].target == ControlTarget()


def test_an_engine_never_goes_back_even_after_a_restart(home, channel):
    then, key = T0 - 100_000, home.key("control")
    with polled_receiver(home) as receiver:
        send(channel, key, Controls("l", 5, then), to=receiver)
        assert receiver.state().controls.version == 5
    send(channel, key, Controls("l", 4, T0), ControlsHeartbeat("l", 4, T0))
    with polled_receiver(home) as receiver:
        wait_until(receiver.poll, "the older controls")
        send(channel, key, ControlsHeartbeat("l", 5, then + 1))
        wait_until(lambda: receiver.poll() and receiver.state().renewed_at != then, "the heartbeat")
        assert receiver.state() == (Controls("l", 5, then), then + 1, T0 + FIRST_CONTROLS_MS)


def test_only_a_newer_heartbeat_of_this_ledger_and_key_renews(home, channel, caplog):
    then, key = T0 - 100_000, home.key("control")
    with polled_receiver(home) as receiver:
        send(channel, key, Controls("l", 5, then), to=receiver)
        forged = Key(key.name, b"x" * 32)
        send(channel, forged, Controls("l", 6, T0), ControlsHeartbeat("l", 5, T0), to=receiver)
        assert "not signed" in receiver.problem
        assert caplog.text.count("not signed") == 1
        send(
            channel, key, ControlsHeartbeat("l", 5, then - 1), ControlsHeartbeat("other", 5, T0), to=receiver
        )
        assert "another ledger" in receiver.problem
        send(channel, key, ControlsHeartbeat("l", 5, T0 + 3_600_000), to=receiver)
        assert "future" in receiver.problem
        assert receiver.state() == (Controls("l", 5, then), then, None)


def test_a_heartbeat_for_a_version_that_did_not_arrive_makes_the_engine_stale_at_once(home, channel):
    key = home.key("control")
    with polled_receiver(home) as receiver:
        send(channel, key, Controls("l", 5, T0), to=receiver)
        assert receiver.state().fresh(T0, 60)
        send(channel, key, ControlsHeartbeat("l", 6, T0), ControlsHeartbeat("l", 5, T0), to=receiver)
        assert not receiver.state().fresh(T0, 60)
        send(channel, key, Controls("l", 6, T0), to=receiver)
        assert receiver.state().controls.version == 6
        assert receiver.state().fresh(T0, 60)


def test_controls_outlast_a_restart_of_the_broker_and_flow_again(kafka, tmp_path):
    home = Home(tmp_path / "home", kafka_url=kafka.topic_url())
    with Ledger(home) as ledger, ControlsPublisher(ledger), running_receiver(home) as receiver:
        first = switch_off(ledger, entity="de")
        wait_for_version(receiver, first + 1)
        kafka.stop()
        try:
            second = switch_off(ledger, entity="fr")
        finally:
            kafka.start()
        assert len(wait_for_version(receiver, second + 1).controls.switches) == 2
    keys = home.engine_keys("new")
    elsewhere = ControlsReceiver(replace(home, folder=tmp_path / "elsewhere"), keys)
    elsewhere.start()
    wait_until(lambda: (held := elsewhere.state().controls) and held.version == second + 1, "the controls")
    elsewhere.stop()


def test_the_topic_is_compacted_soon(kafka, tmp_path):
    from kafka import KafkaAdminClient
    from kafka.admin import ConfigResource

    from cacheledger.transport.kafka import connect

    home = Home(tmp_path / "home", kafka_url=kafka.topic_url(partitions=3, retention="1h"))
    with closing(open_channel(home)) as channel:
        send(channel, home.key("control"), Controls("l", 1, 0))
    url = channel.url
    with closing(connect(KafkaAdminClient, url)) as admin:
        assert len(admin.describe_topics([url.topic])[0]["partitions"]) == 1
        config = admin.describe_configs([ConfigResource("topic", url.topic)])["topic"][url.topic]
    assert config["cleanup.policy"]["value"] == "compact"
    assert config["max.compaction.lag.ms"]["value"] == "600000"


def test_the_receiver_loads_no_database_library():
    code = "import sys, cacheledger.transport.controls.receiver\n"
    code += "assert not {'sqlalchemy', 'kafka'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
