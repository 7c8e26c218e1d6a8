"""The channel on Kafka: a compacted topic of one partition, named after the events' topic."""

import threading
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from kafka import KafkaConsumer, KafkaProducer, TopicPartition, errors

from cacheledger.core.controls import CONTROLS_HEARTBEAT_MS, MAX_CONTROLS_BYTES
from cacheledger.core.errors import Unavailable
from cacheledger.transport.controls.channel import ChannelKey
from cacheledger.transport.kafka import KafkaUnavailable, KafkaUrl, connect, ensure_topic, internals

TOPIC_SUFFIX = ".controls"
TOPIC_CONFIG = {
    "cleanup.policy": "compact",
    "compression.type": "producer",
    # A replaced record can hold the pseudonyms of a purge that is over, so it must not linger.
    "segment.ms": "600000",
    "min.compaction.lag.ms": "0",
    "max.compaction.lag.ms": "600000",
    "max.message.bytes": str(MAX_CONTROLS_BYTES + 4096),
}
SEND_TIMEOUT_MS = 5000
RECONNECT_AFTER_IDLE_S = 3 * CONTROLS_HEARTBEAT_MS / 1000
"""After this long with no record, a reader starts again: the topic may have been made anew."""


class KafkaChannel:
    def __init__(self, events_url: str) -> None:
        url = KafkaUrl.parse(events_url)
        self.url = replace(url, topic=url.topic + TOPIC_SUFFIX, partitions=1, retention_ms=None)
        self._producer: Any = None
        self._consumer: Any = None
        self._heard_at = 0.0

    def send(self, records: Sequence[tuple[ChannelKey, bytes]]) -> None:
        try:
            self._producer = self._producer or self._connect_producer()
            sent = [
                self._producer.send(self.url.topic, key=slot.encode(), value=data, partition=0)
                for slot, data in records
            ]
            for each in sent:
                each.get(timeout=SEND_TIMEOUT_MS / 1000)
        except (KafkaUnavailable, errors.KafkaError) as error:
            self.close()
            raise Unavailable(f"the controls could not be sent to {self.url}: {error}") from None

    def poll(self, stop: threading.Event) -> list[tuple[str, bytes]]:
        try:
            self._consumer = self._consumer or self._connect_consumer()
            messages = [each for some in self._consumer.poll(200).values() for each in some]
        except (KafkaUnavailable, errors.KafkaError) as error:
            self.close()
            raise Unavailable(f"the controls could not be read from {self.url}: {error}") from None
        if messages:
            self._heard_at = time.monotonic()
        elif time.monotonic() - self._heard_at > RECONNECT_AFTER_IDLE_S:
            self.close()
        return [((each.key or b"").decode(errors="replace"), each.value or b"") for each in messages]

    def close(self) -> None:
        producer, consumer, self._producer, self._consumer = self._producer, self._consumer, None, None
        if producer:
            internals.close_without_flush(producer)
        if consumer:
            consumer.close(autocommit=False)

    def _connect_producer(self) -> Any:
        ensure_topic(self.url, TOPIC_CONFIG)
        return connect(
            KafkaProducer,
            self.url,
            acks="all",
            linger_ms=0,
            max_request_size=MAX_CONTROLS_BYTES + 4096,
            max_block_ms=SEND_TIMEOUT_MS,
            allow_auto_create_topics=False,
            metrics_enabled=False,
        )

    def _connect_consumer(self) -> Any:
        """An engine's account needs only to read: it joins no group, and waits for the topic to be made."""
        consumer = connect(
            KafkaConsumer,
            self.url,
            group_id=None,
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            allow_auto_create_topics=False,
            metrics_enabled=False,
        )
        consumer.assign([TopicPartition(self.url.topic, 0)])
        self._heard_at = time.monotonic()
        return consumer
