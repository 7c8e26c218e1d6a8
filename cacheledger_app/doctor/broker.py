"""Checks that Kafka answers, and that the two topics have suitable settings."""

from collections.abc import Iterator
from contextlib import closing
from typing import Any

from kafka import KafkaAdminClient, errors
from kafka.admin import ConfigResource

from cacheledger.core.controls import MAX_MESSAGE_BYTES
from cacheledger.core.errors import Unavailable
from cacheledger.core.times import DAY_MS
from cacheledger.transport.controls.kafka_channel import controls_url
from cacheledger.transport.kafka import KafkaUnavailable, KafkaUrl, connect
from cacheledger.transport.record import MAX_ENVELOPE_BYTES, MAX_RECORD_BYTES
from cacheledger_app.doctor.results import CheckResult, CheckStatus

_Problem = tuple[CheckStatus, str, str]
"""How bad it is, what follows from it, and the setting that mends it."""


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
            settings, controls = _read_settings(admin, url.topic), controls_url(url).topic
            missing = admin.describe_topics([controls])[0]["error_code"]  # The heartbeat's check reports it.
            controls_settings = {} if missing else _read_settings(admin, controls)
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
    if settings:
        for status, found, setting in _events_problems(settings, len(partitions[0]["replica_nodes"])):
            yield CheckResult("topic", status, found, f"Set {setting} on the topic.")
    else:
        yield CheckResult(
            "topic", "warning", "Its settings cannot be read.", "Grant DescribeConfigs to check them."
        )
    if controls_settings:
        for status, found, setting in _controls_problems(controls_settings):
            yield CheckResult("topic", status, found, f"Set {setting} on {controls}.")


def _read_settings(admin: Any, topic: str) -> dict[str, str]:
    """Empty if the account may not read them. A managed broker may also leave some out."""
    configs = admin.describe_configs([ConfigResource("topic", topic)], config_filter="all")
    return {name: each["value"] for name, each in configs["topic"][topic].items() if each["value"]}


def _is_below(settings: dict[str, str], name: str, least: int) -> bool:
    return 0 <= int(settings.get(name, -1)) < least


def _events_problems(settings: dict[str, str], replicas: int) -> Iterator[_Problem]:
    if "compact" in settings.get("cleanup.policy", ""):
        yield "fault", "It is compacted, which deletes unread events.", "cleanup.policy=delete"
    if _is_below(settings, "max.message.bytes", MAX_RECORD_BYTES + MAX_ENVELOPE_BYTES):
        yield "fault", "It refuses a large batch, which then blocks its spool.", "max.message.bytes=1048588"
    if (codec := settings.get("compression.type")) in ("lz4", "snappy"):
        yield "warning", f"Reading it needs kafka-python's `{codec}` extra.", "compression.type=producer"
    if settings.get("message.timestamp.type") == "CreateTime":
        yield "warning", "Engines' clock skew cannot be measured.", "message.timestamp.type=LogAppendTime"
    if _is_below(settings, "retention.ms", DAY_MS):
        yield "warning", "A consumer that is down for a day would lose events.", "a longer retention.ms"
    if replicas >= 3 and _is_below(settings, "min.insync.replicas", 2):
        yield "warning", "Events can be acknowledged while one broker holds them.", "min.insync.replicas=2"


def _controls_problems(settings: dict[str, str]) -> Iterator[_Problem]:
    if _is_below(settings, "max.message.bytes", MAX_MESSAGE_BYTES):
        found = "The controls topic may refuse controls that the ledger accepts."
        yield "fault", found, f"max.message.bytes={MAX_MESSAGE_BYTES}"
    kept = "The controls topic keeps the pseudonyms of ended controls"
    delays = [int(settings[name]) for name in ("segment.ms", "max.compaction.lag.ms") if name in settings]
    if "compact" not in settings.get("cleanup.policy", "compact"):
        yield "warning", f"{kept} until retention deletes them.", "cleanup.policy=compact"
    elif not delays or min(delays) > DAY_MS:
        setting = "max.compaction.lag.ms=600000, or the least that the brokers allow,"
        yield "warning", f"{kept} until the brokers choose to compact it.", setting
