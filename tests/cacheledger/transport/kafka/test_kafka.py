import logging
import threading
from contextlib import closing

import pytest
from kafka import KafkaAdminClient, KafkaProducer, TopicPartition
from kafka.admin import ConfigResource

from cacheledger.core.errors import BadInput
from cacheledger.transport.kafka import KafkaUnavailable, KafkaUrl, clients, connect, ensure_topic, messages
from cacheledger.transport.kafka.forwarder import DELIVERY_TIMEOUT_MS
from cacheledger.transport.record import MAX_RECORD_BYTES, Record
from tests.support.kafka import self_signed
from tests.support.servers import wait_until


def numbered(numbers):
    return [Record(f"engine-{n % 16}", {}, b"%d" % n) for n in numbers]


def numbers(deliveries):
    return sorted(int(each.record.data) for each in deliveries)


@pytest.fixture
def admin(topic):
    with closing(connect(KafkaAdminClient, KafkaUrl.parse(topic.url))) as client:
        yield client


def name(topic):
    return KafkaUrl.parse(topic.url).topic


def test_the_topic_is_created_as_the_url_says(topic, admin):
    for _ in range(2):
        ensure_topic(topic.url + "&partitions=3&retention=36h", {"cleanup.policy": "compact"})
    assert len(admin.describe_topics([name(topic)])[0]["partitions"]) == 3
    config = admin.describe_configs([ConfigResource("TOPIC", name(topic))])["topic"][name(topic)]
    assert (config["retention.ms"]["value"], config["cleanup.policy"]["value"]) == ("129600000", "compact")


def test_no_default_of_the_broker_compacts_or_recompresses_the_events(topic, admin):
    ensure_topic(topic.url)
    own = admin.describe_configs([ConfigResource("TOPIC", name(topic))], config_filter="modified")
    settings = {key: each["value"] for key, each in own["topic"][name(topic)].items()}
    assert settings.items() >= {"cleanup.policy": "delete", "compression.type": "producer"}.items()


def test_more_replicas_than_brokers_is_bad_input(topic):
    with pytest.raises(BadInput, match="InvalidReplicationFactor"):
        ensure_topic(topic.url + "&replication=3")


def test_a_senders_wrong_clock_shows_as_skew(topic):
    topic.clock.offset_s = 86_400
    topic.send(numbered([1]))
    [delivery] = topic.read(topic.source(), 1)
    assert delivery.skew_ms == pytest.approx(86_400_000, abs=60_000)


def test_another_producers_messages_do_not_stop_the_stream(topic):
    ensure_topic(topic.url)
    with closing(connect(KafkaProducer, KafkaUrl.parse(topic.url))) as producer:
        producer.send(name(topic), b"", key=b"\xff").get(30)
        producer.send(name(topic), bytes(MAX_RECORD_BYTES + 1)).get(30)
        producer.send(name(topic), None, key=b"k", headers=[(messages.SENT_MS_HEADER, b"soon")]).get(30)
    got = topic.read(topic.source(), 3)
    assert "not UTF-8" in got[0].damage
    assert "oversized" in got[1].damage
    assert (got[2].record, got[2].skew_ms) == (Record("k", {}, b""), None)


def test_retention_passing_the_read_position_is_reported(topic, admin):
    topic.send(numbered(range(10)))
    source = topic.source()
    topic.commit(source, topic.read(source, 10, commit=False)[:2])
    admin.delete_records({TopicPartition(name(topic), 0): 7})
    source.rewind()
    lost, *rest = topic.read(source, 4)
    assert (lost.position, lost.damage) == (7, "offsets 2 to 6 were deleted by retention before being read")
    assert numbers(rest) == [7, 8, 9]


def test_a_position_past_the_partitions_end_is_reported(topic):
    topic.send(numbered(range(3)))
    source = topic.source()
    topic.positions[topic.read(source, 3)[0].source] = 50
    source.rewind()
    lost, *rest = topic.read(source, 4)
    assert "lost records before offset 50" in lost.damage
    assert numbers(rest) == [0, 1, 2]


def test_a_recreated_topic_does_not_inherit_positions(topic, admin):
    topic.send(numbered(range(3)))
    source = topic.source()
    old = topic.read(source, 3)
    admin.delete_topics([name(topic)])
    wait_until(lambda: name(topic) not in admin.list_topics(), "the topic to go")
    topic.send(numbered(range(10, 15)))
    new = []
    while len(new) < 5:  # until its metadata is refreshed, the reader may also deliver under the old name
        new += [each for each in topic.read(source, 1) if each.source != old[0].source]
    assert numbers(new) == list(range(10, 15))


def test_members_share_added_partitions_and_hand_over_without_loss_or_repeat(topic, admin):
    topic.send(numbered(range(50)))
    first, second = topic.source(), topic.source()
    got = topic.read(first, 50)
    admin.create_partitions({name(topic): 4})

    def shared():
        for source in (first, second):
            got.extend(polled := source.poll(0.1))
            topic.commit(source, polled)
        return len(first.lag()) == len(second.lag()) == 2 and not first.lag().keys() & second.lag().keys()

    wait_until(shared, "two partitions each")
    topic.send(numbered(range(50, 200)))
    wait_until(lambda: shared() and len(got) >= 200, "both to read")
    first.close()
    topic.send(numbered(range(200, 300)))
    assert numbers(got + topic.read(second, 100)) == list(range(300))
    assert {each.log for each in got} == {f"kafka-{n}" for n in range(4)}

    def committed():
        return sum(each.offset for each in admin.list_group_offsets(group)[group].values())

    group = KafkaUrl.parse(topic.url).group
    wait_until(lambda: second.poll(0.1) == [] and committed() >= 100, "offsets for lag monitors")


def test_one_forwarder_sends_and_another_takes_over(topic):
    writer, source, first = topic.writer(), topic.source(), topic.forwarder()
    assert all(map(writer.append, numbered(range(5))))
    got = topic.read(source, 5)
    second = topic.forwarder()
    assert first.stop(30)
    assert all(map(writer.append, numbered(range(5, 10))))
    assert second.stop(30)
    assert numbers(got + topic.read(source, 5)) == list(range(10))
    assert source.poll(0.3) == []


def test_an_outage_loses_nothing_and_leaks_no_threads(topic, kafka, monkeypatch):
    threads = set(threading.enumerate())
    writer, source, forwarder = topic.writer(), topic.source(), topic.forwarder()
    assert all(map(writer.append, numbered(range(20))))
    got = topic.read(source, 20)
    kafka.kill()
    try:
        assert all(map(writer.append, numbered(range(20, 60))))
        wait_until(lambda: source.poll(0.1) == [] and source.problem, "the reader to notice")

        def forwarder_gave_up():
            topic.clock.offset_s += DELIVERY_TIMEOUT_MS // 1000
            return forwarder.problem

        wait_until(forwarder_gave_up, "the forwarder to notice")
        assert not forwarder.stop(0.1)
        writer.close()
        with monkeypatch.context() as patch, pytest.raises(KafkaUnavailable, match="does not answer"):
            patch.setattr(clients, "CONNECT_TIMEOUT_MS", 200)
            ensure_topic(topic.url)
        next_boot = topic.forwarder()
    finally:
        kafka.start()
    while len(set(numbers(got))) < 60:
        got += topic.read(source, 1)
    assert sorted(set(numbers(got))) == list(range(60))
    assert next_boot.stop(30)
    assert source.problem is next_boot.problem is None
    assert list(topic.folder.iterdir()) == []
    source.close()
    wait_until(lambda: set(threading.enumerate()) <= threads, "every client's threads to end", 10)


def test_records_cross_tls_and_sasl_and_no_log_shows_the_password(topic, kafka, caplog):
    caplog.set_level(logging.DEBUG)
    caplog.set_level(logging.DEBUG, "kafka")  # `consume` quietens it, and may have run in this process.
    topic.url = kafka.secure_topic_url(group="secure")
    topic.send(numbered(range(5)))
    assert numbers(topic.read(topic.source(), 5)) == list(range(5))
    assert "sasl_plain_password" in caplog.text
    assert kafka.password[5:] not in caplog.text


def test_a_wrong_password_and_an_untrusted_broker_are_named(topic, kafka, tmp_path):
    topic.url = kafka.secure_topic_url(password="wrong")
    with pytest.raises(BadInput, match="refused the user or password"):
        topic.read(topic.source(), 1)
    (tmp_path / "other.pem").write_bytes(self_signed()[0])
    with pytest.raises(BadInput, match="certificate is not trusted"):
        ensure_topic(kafka.secure_topic_url(cafile=tmp_path / "other.pem"))
