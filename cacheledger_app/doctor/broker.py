"""Checks that Kafka answers, and that the events' topic has suitable settings."""

from collections.abc import Iterator
from contextlib import closing

from kafka import KafkaAdminClient, errors
from kafka.admin import ConfigResource

from cacheledger.core.errors import Unavailable
from cacheledger.core.times import DAY_MS
from cacheledger.transport.kafka import KafkaUnavailable, KafkaUrl, connect
from cacheledger.transport.record import MAX_ENVELOPE_BYTES, MAX_RECORD_BYTES
from cacheledger_app.doctor.results import CheckResult, CheckStatus


def check_topic(address: str) -> Iterator[CheckResult]:
    url = KafkaUrl.parse(address)
    try:
        with closing(connect(KafkaAdminClient, url)) as admin:
            [described] = admin.describe_topics([url.topic])
            error_type = errors.for_code(described["error_code"])
            if error_type is errors.UnknownTopicOrPartitionError:
                advice = "Check its name, or start `cacheledger consume`, which creates it."
                yield CheckResult(
                    "kafka", "fault", f"The brokers answer, but have no topic {url.topic}.", advice
                )
                return
            if error_type is not errors.NoError:
                raise error_type
            configs = admin.describe_configs([ConfigResource("topic", url.topic)], config_filter="all")
    except KafkaUnavailable as error:
        raise Unavailable(str(error)) from None
    except errors.KafkaError as error:
        raise Unavailable(f"{url} could not be described: {type(error).__name__}") from None
    partitions = described["partitions"]
    if leaderless := sum(each["leader_id"] < 0 for each in partitions):
        yield CheckResult(
            "kafka", "fault", f"Partitions of {url} with no leader: {leaderless}.", "Start every broker."
        )
    else:
        yield CheckResult("kafka", "ok", f"{url} answers over {url.security}. Partitions: {len(partitions)}.")
    if settings := {name: each["value"] for name, each in configs["topic"][url.topic].items()}:
        for status, found, setting in _setting_problems(settings):
            yield CheckResult("topic", status, found, f"Set {setting} on the topic.")
    else:
        yield CheckResult(
            "topic", "warning", "Its settings cannot be read.", "Grant DescribeConfigs to check them."
        )


def _setting_problems(settings: dict[str, str]) -> Iterator[tuple[CheckStatus, str, str]]:
    if "compact" in settings["cleanup.policy"]:
        yield "fault", "It is compacted, which deletes unread events.", "cleanup.policy=delete"
    if int(settings["max.message.bytes"]) < MAX_RECORD_BYTES + MAX_ENVELOPE_BYTES:
        yield "fault", "It refuses a large batch, which then blocks its spool.", "max.message.bytes=1048588"
    if (codec := settings["compression.type"]) in ("lz4", "snappy"):
        yield "warning", f"Reading it needs kafka-python's `{codec}` extra.", "compression.type=producer"
    if settings["message.timestamp.type"] != "LogAppendTime":
        yield "warning", "Engines' clock skew cannot be measured.", "message.timestamp.type=LogAppendTime"
    if 0 <= int(settings["retention.ms"]) < DAY_MS:
        yield "warning", "A consumer that is down for a day would lose events.", "a longer retention.ms"
