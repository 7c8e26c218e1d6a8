"""One suite for the files and for real Kafka."""

import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager
from dataclasses import replace

import pytest

from cacheledger.clock import now_ms
from cacheledger.core.controls import Controls, ControlsHeartbeat, ControlTarget, sign_controls
from cacheledger.core.keys import Key
from cacheledger.home import Home
from cacheledger.transport.controls.channel import open_channel
from cacheledger.transport.controls.receiver import ControlsReceiver
from ingest.consumer.service import run_consumer
from ledger.ledger import Ledger
from ledger.services.controls.publisher import ControlsPublisher, publish_controls
from ledger.services.transaction import admin_transaction
from tests.support.events import exposure, labels, record, spool

POLICY = 'effective = 2026-01-01\npreset = "strict"'


@pytest.fixture(params=["file", pytest.param("kafka", marks=pytest.mark.kafka)])
def home(request, tmp_path):
    url = request.getfixturevalue("kafka").topic_url() if request.param == "kafka" else None
    return Home(tmp_path / "home", kafka_url=url)


def until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@contextmanager
def engine(home):
    changes = []
    receiver = ControlsReceiver(home, home.engine_keys("fra-1"), changes.append)
    receiver.changes = changes
    receiver.start()
    try:
        yield receiver
    finally:
        receiver.stop()


def holds(receiver, version):
    until(lambda: receiver.changes and receiver.changes[-1].version == version)
    return receiver.state()


def send(home, *words, key=None):
    with closing(open_channel(home)) as channel:
        for word in words:
            slot = "controls" if isinstance(word, Controls) else "heartbeat"
            channel.send([(slot, sign_controls(word, key or home.key("control")))])
            time.sleep(0.2)  # A file holds only its last record.


def switch_off(ledger, **target):
    with admin_transaction(ledger, "ana") as desk:
        return desk.switch_off(ControlTarget(**target), "drill")


def test_a_running_consumer_carries_policies_and_switches_to_an_engine(ledger, home):
    stop = threading.Event()
    consumer = threading.Thread(target=run_consumer, args=(ledger, stop))
    consumer.start()
    try:
        with engine(home) as receiver:
            ledger.apply_policy(POLICY, "p", "ana")
            switch = switch_off(ledger, entity="de")
            state = holds(receiver, switch + 1)
            assert [each.text for each in state.controls.policies] == [POLICY]
            assert [(each.id, each.target.entity) for each in state.controls.switches] == [(switch, "de")]
            until(lambda: receiver.state().renewed_at > state.renewed_at)
            assert receiver.state().controls is state.controls
            assert receiver.state().fresh(now_ms(), 60)
            assert not receiver.state().fresh(now_ms() + 61_000, 60)
    finally:
        stop.set()
        consumer.join()


def test_a_running_consumer_trips_a_limit_and_tells_the_engine(tmp_path):
    home, stop = Home(tmp_path / "home"), threading.Event()
    with Ledger(home) as ledger, engine(home) as receiver:
        ledger.apply_policy(f'{POLICY}\n[[exposure_limits]]\nid = "once"\nreuses = 1', "p", "ana")
        consumer = threading.Thread(target=run_consumer, args=(ledger, stop))
        consumer.start()
        try:
            personal = labels(sensitivity="personal", person="k:noor")
            spool(home, [record(home, [exposure(at=now_ms() + 1, of=personal)])])
            until(lambda: receiver.changes and receiver.changes[-1].switches)
        finally:
            stop.set()
            consumer.join()
    assert receiver.changes[-1].switches[0].target.people == ("k:noor",)


def test_two_publishers_give_each_version_once_and_in_order(ledger, home):
    with Ledger(home) as other, ControlsPublisher(ledger), ControlsPublisher(other), engine(home) as receiver:
        for name in "abcde":
            last = switch_off(ledger, entity=name)
            time.sleep(0.07)
        assert len(holds(receiver, last + 1).controls.switches) == 5
        versions = [each.version for each in receiver.changes]
        assert versions == sorted(set(versions))


def test_an_engine_that_starts_later_finds_the_switch(ledger, home):
    switch_off(ledger)
    version = publish_controls(ledger)
    with engine(home) as receiver:
        assert holds(receiver, version).controls.switches[0].target == ControlTarget()


def test_an_engine_never_goes_back_even_after_a_restart(home):
    then = now_ms() - 100_000
    send(home, Controls("l", 5, then))
    with engine(home) as receiver:
        holds(receiver, 5)
    send(home, Controls("l", 4, now_ms()), ControlsHeartbeat("l", 4, now_ms()))
    with engine(home) as receiver:
        send(home, ControlsHeartbeat("l", 5, then + 1))
        until(lambda: receiver.state().renewed_at != then)
        assert receiver.state() == (Controls("l", 5, then), then + 1)


def test_only_a_newer_heartbeat_of_this_ledger_and_key_renews(home):
    then = now_ms() - 100_000
    with engine(home) as receiver:
        send(home, Controls("l", 5, then))
        holds(receiver, 5)
        forged = Key(home.key("control").name, b"x" * 32)
        send(home, Controls("l", 6, now_ms()), ControlsHeartbeat("l", 5, now_ms()), key=forged)
        until(lambda: "not signed" in (receiver.problem or ""))
        send(
            home,
            ControlsHeartbeat("l", 5, then - 1),
            ControlsHeartbeat("other", 5, now_ms()),
            ControlsHeartbeat("l", 5, now_ms() + 3_600_000),
        )
        until(lambda: "future" in (receiver.problem or ""))
        assert receiver.state() == (Controls("l", 5, then), then)


def test_word_of_a_version_that_did_not_come_makes_the_engine_stale_at_once(home):
    with engine(home) as receiver:
        send(home, Controls("l", 5, now_ms()))
        assert holds(receiver, 5).fresh(now_ms(), 60)
        send(home, ControlsHeartbeat("l", 6, now_ms()), ControlsHeartbeat("l", 5, now_ms()))
        until(lambda: not receiver.state().fresh(now_ms(), 60))
        send(home, Controls("l", 6, now_ms()))
        assert holds(receiver, 6).fresh(now_ms(), 60)


def test_controls_outlast_a_restart_of_the_broker_and_flow_again(kafka, tmp_path):
    home = Home(tmp_path / "home", kafka_url=kafka.topic_url())
    with Ledger(home) as ledger, ControlsPublisher(ledger), engine(home) as receiver:
        first = switch_off(ledger, entity="de")
        holds(receiver, first + 1)
        kafka.stop()
        try:
            second = switch_off(ledger, entity="fr")
        finally:
            kafka.start()
        assert len(holds(receiver, second + 1).controls.switches) == 2
    keys = home.engine_keys("new")
    elsewhere = ControlsReceiver(replace(home, folder=tmp_path / "elsewhere"), keys)
    elsewhere.start()
    until(lambda: elsewhere.state().controls and elsewhere.state().controls.version == second + 1)
    elsewhere.stop()


def test_the_topic_is_compacted_soon(kafka, tmp_path):
    from kafka import KafkaAdminClient
    from kafka.admin import ConfigResource

    from cacheledger.transport.kafka import connect

    home = Home(tmp_path / "home", kafka_url=kafka.topic_url(partitions=3, retention="1h"))
    send(home, Controls("l", 1, 0))
    url = open_channel(home).url
    with closing(connect(KafkaAdminClient, url)) as admin:
        assert len(admin.describe_topics([url.topic])[0]["partitions"]) == 1
        config = admin.describe_configs([ConfigResource("topic", url.topic)])["topic"][url.topic]
    assert config["cleanup.policy"]["value"] == "compact"
    assert config["max.compaction.lag.ms"]["value"] == "600000"


def test_the_receiver_loads_no_database_library():
    code = "import sys, cacheledger.transport.controls.receiver; assert not {'sqlalchemy', 'kafka'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
