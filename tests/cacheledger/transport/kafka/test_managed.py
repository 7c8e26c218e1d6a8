"""A real broker with the logins and limits of a managed one."""

import logging
import random
import sys
import threading
from contextlib import ExitStack, closing, suppress

import pytest
from kafka import KafkaAdminClient, KafkaProducer
from kafka.admin import ConfigResource

from cacheledger.core.controls import MAX_CONTROLS_BYTES
from cacheledger.core.errors import BadInput, Unavailable
from cacheledger.home import Home
from cacheledger.transport.controls.channel import open_channel
from cacheledger.transport.controls.kafka_channel import TAIL_RECORDS, TOPIC_CONFIG
from cacheledger.transport.kafka import (
    KafkaUnavailable,
    KafkaUrl,
    client_settings,
    clients,
    connect,
    ensure_topic,
)
from cacheledger.transport.record import Record
from cacheledger_app.doctor.broker import check_topic
from tests.cacheledger.transport.conftest import Pipe
from tests.support.managed_kafka import AWS_VARIABLES
from tests.support.servers import wait_until


@pytest.fixture
def round_trip(tmp_path, caplog):
    """Sends an event and the controls through a URL. Returns all that was logged, at every level."""

    def through(url):
        caplog.set_level(logging.DEBUG)
        caplog.set_level(logging.DEBUG, "kafka")
        with ExitStack() as stack:
            pipe = Pipe(tmp_path / "spool", url, stack)
            pipe.send([Record("engine", {}, b"event")])
            assert [each.record.data for each in pipe.read(pipe.source(), 1)] == [b"event"]
        with channel_of(url, tmp_path) as channel:
            channel.send([("controls", b"signed")])
            assert read(channel) == [("controls", b"signed")]
        assert "SaslHandshakeRequest" in caplog.text
        return caplog.text

    return through


@pytest.fixture
def impatient(monkeypatch):
    """A refused login is retried until this time is up."""
    monkeypatch.setattr(clients, "CONNECT_TIMEOUT_MS", 1000)


def refusal(url):
    """A busy broker may not answer in time, which counts as an outage."""

    def attempt():
        with suppress(KafkaUnavailable):
            ensure_topic(url)

    with pytest.raises(BadInput) as raised:
        wait_until(attempt, "a refusal")
    return str(raised.value)


def channel_of(url, folder):
    return closing(open_channel(Home(folder, kafka_url=url)))


def read(channel):
    return wait_until(lambda: channel.poll(threading.Event()), "records")


def own_settings(url):
    with closing(connect(KafkaAdminClient, url)) as admin:
        found = admin.describe_configs([ConfigResource("topic", url.topic)])["topic"][url.topic]
    return {name: each["value"] for name, each in found.items()}


def problems(url):
    return [(each.status, each.mend) for each in check_topic(url) if each.status != "ok"]


def test_every_client_logs_in_with_one_token_that_no_log_shows(managed_kafka, round_trip):
    provider, before = managed_kafka.provider, len(managed_kafka.provider.tokens)
    logged = round_trip(managed_kafka.oauth_url(extensions="logicalCluster=lkc-1"))
    [token] = provider.tokens[before:]
    assert "hunter2" not in logged and token[-40:] not in logged


def test_a_connection_outlives_its_token(managed_kafka, monkeypatch):
    provider, before = managed_kafka.provider, len(managed_kafka.provider.tokens)
    monkeypatch.setattr(provider, "lifetime_s", 4)
    url = KafkaUrl.parse(managed_kafka.oauth_url(scope="kafka"))
    ensure_topic(url)
    offsets = []

    def sent_with_a_third_token():
        offsets.append(producer.send(url.topic, b"event").get(30).offset)
        return len(provider.tokens) >= before + 3

    with closing(connect(KafkaProducer, url)) as producer:
        wait_until(sent_with_a_third_token, "the first token to expire")
    assert offsets == list(range(len(offsets)))


def test_a_token_file_logs_in(managed_kafka, tmp_path):
    (tmp_path / "token").write_text(managed_kafka.provider.issue() + "\n")
    url = managed_kafka.login_url(token_file=tmp_path / "token")
    ensure_topic(url)
    assert "answers over SASL_SSL" in next(check_topic(url)).found


def test_each_refusal_of_an_oauth_login_is_named(managed_kafka, impatient, monkeypatch):
    with pytest.raises(BadInput, match=r"token endpoint refused .*invalid_client") as raised:
        ensure_topic(managed_kafka.oauth_url("wrong-hunter2"))
    assert "hunter2" not in str(raised.value)
    assert "the broker refused the token" in refusal(managed_kafka.oauth_url(scope="another-audience"))
    monkeypatch.setattr(managed_kafka.provider, "answer", (503, {}))
    with pytest.raises(KafkaUnavailable, match="token endpoint answered with HTTP 503"):
        ensure_topic(managed_kafka.oauth_url(scope="down"))


def test_an_iam_login_is_signed_as_aws_documents_and_no_log_shows_it(managed_kafka, aws, round_trip):
    logged = round_trip(managed_kafka.login_url(mechanism="AWS_MSK_IAM"))
    ours = [line for line in logged.splitlines() if " kafka." in line or " cacheledger" in line]
    assert ours and not any("x-amz-signature" in line or "made-up/s" in line for line in ours)
    assert AWS_VARIABLES["AWS_SECRET_ACCESS_KEY"] not in logged


def test_each_lack_of_an_iam_login_is_named(managed_kafka, aws, impatient, monkeypatch):
    url = managed_kafka.login_url(mechanism="aws_msk_iam")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "another")
    assert "refused the AWS identity" in refusal(url)
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    with pytest.raises(KafkaUnavailable, match="PartialCredentialsError"):
        ensure_topic(url)
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    with pytest.raises(KafkaUnavailable, match="no AWS credentials"):
        ensure_topic(url)
    monkeypatch.delenv("AWS_DEFAULT_REGION")
    with pytest.raises(BadInput, match="set AWS_DEFAULT_REGION"):
        client_settings(url)
    monkeypatch.setitem(sys.modules, "botocore.session", None)
    with pytest.raises(BadInput, match="pip install botocore"):
        client_settings(url)


@pytest.mark.parametrize("setting", [{"segment.ms": "600000"}, {"max.message.bytes": str(8 * 2**20 + 1)}])
def test_a_required_setting_that_the_broker_refuses_is_named(managed_kafka, setting):
    with pytest.raises(BadInput, match=f"PolicyViolationError. It needs {next(iter(setting))}="):
        ensure_topic(managed_kafka.topic_url(), setting)


def test_the_largest_controls_arrive_where_segment_ms_cannot_be_set(managed_kafka, tmp_path):
    url, incompressible = managed_kafka.topic_url(), random.Random(1).randbytes(MAX_CONTROLS_BYTES)
    ensure_topic(url)
    with channel_of(url, tmp_path) as channel:
        channel.send([("controls", incompressible)])
        assert read(channel) == [("controls", incompressible)]
    assert own_settings(channel.url) == TOPIC_CONFIG
    [(status, mend)] = problems(url)
    assert status == "warning" and "max.compaction.lag.ms" in mend


def test_a_broker_that_refuses_only_segment_ms_still_compacts_soon(managed_kafka, tmp_path):
    url = managed_kafka.topic_url().replace("/test-", "/lag-")
    ensure_topic(url)
    with channel_of(url, tmp_path) as channel:
        channel.send([("controls", b"signed")])
    assert own_settings(channel.url)["max.compaction.lag.ms"] == "600000"
    assert problems(url) == []


def test_a_topic_that_is_too_small_is_named_and_gets_no_heartbeat(managed_kafka, tmp_path):
    url = managed_kafka.topic_url()
    ensure_topic(url)
    with channel_of(url, tmp_path) as channel:
        ensure_topic(channel.url, {"cleanup.policy": "compact"})
        with pytest.raises(Unavailable, match=r"set max\.message\.bytes=8388608"):
            channel.send([("controls", random.Random(1).randbytes(2**21)), ("heartbeat", b"too new")])
        channel.send([("controls", b"small")])
        assert read(channel) == [("controls", b"small")]
    assert ("fault", f"Set max.message.bytes=8388608 on {channel.url.topic}.") in problems(url)


@pytest.mark.parametrize(("before", "after"), [(3000, 3), (3000, 100), (0, 1200)])
def test_a_new_reader_skips_what_compaction_has_not_yet_removed(managed_kafka, tmp_path, before, after):
    records = [("controls", b"old")] * before + [("controls", b"new")] + [("heartbeat", b"new")] * after
    with channel_of(managed_kafka.topic_url(), tmp_path) as channel:
        ensure_topic(channel.url, TOPIC_CONFIG)
        with closing(connect(KafkaProducer, channel.url)) as producer:
            for key, data in records:
                producer.send(channel.url.topic, key=key.encode(), value=data)
        first = read(channel)
        assert first == records[-len(first) :]
        assert after < len(first) <= max(TAIL_RECORDS, 8 * after)
        channel.send([("heartbeat", b"next")])
        assert read(channel) == [("heartbeat", b"next")]
