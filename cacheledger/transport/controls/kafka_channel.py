"""The controls channel on Kafka: a compacted topic with one partition, named after the events topic."""

import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from kafka import KafkaConsumer, KafkaProducer, TopicPartition, errors

from cacheledger.clock import Clock
from cacheledger.core.controls import CONTROLS_HEARTBEAT_MS, MAX_CONTROLS_BYTES
from cacheledger.core.errors import Unavailable
from cacheledger.transport.controls.protocol import ChannelKey
from cacheledger.transport.kafka import KafkaUnavailable, KafkaUrl, connect, ensure_topic, internals

TOPIC_SUFFIX = ".controls"
TOPIC_CONFIG = {
    "cleanup.policy": "compact",
    "compression.type": "producer",
    # A replaced record can hold the pseudonyms of a finished purge, so it must be compacted away soon.
    "segment.ms": "600000",
    "min.compaction.lag.ms": "0",
    "max.compaction.lag.ms": "600000",
    "max.message.bytes": str(MAX_CONTROLS_BYTES + 4096),
}
SEND_TIMEOUT_MS = 5000
RECONNECT_AFTER_IDLE_S = 3 * CONTROLS_HEARTBEAT_MS / 1000
"""After this long with no record, the reader reconnects, because the topic may have been recreated."""


class KafkaChannel:
    def __init__(self, events_url: str, clock: Clock) -> None:
        self._clock = clock
        url = KafkaUrl.parse(events_url)
        self.url = replace(url, topic=url.topic + TOPIC_SUFFIX, partitions=1, retention_ms=None)
        self._producer: Any = None
        self._consumer: Any = None
        self._last_record_at = 0.0

    def send(self, records: Sequence[tuple[ChannelKey, bytes]]) -> None:
        try:
            self._producer = self._producer or self._connect_producer()
            sent = [
                self._producer.send(self.url.topic, key=key.encode(), value=data, partition=0)
                for key, data in records
            ]
            for each in sent:
                each.get(timeout=SEND_TIMEOUT_MS / 1000)
        except (KafkaUnavailable, errors.KafkaError) as error:
            self.close()
            raise Unavailable(f"the controls could not be sent to {self.url}: {error}") from None

    def poll(self, stop: threading.Event) -> list[tuple[str, bytes]]:
        try:
            self._consumer = self._consumer or self._connect_consumer()
            messages = [each for batch in self._consumer.poll(200).values() for each in batch]
        except (KafkaUnavailable, errors.KafkaError) as error:
            self.close()
            raise Unavailable(f"the controls could not be read from {self.url}: {error}") from None
        if messages:
            self._last_record_at = self._clock.monotonic()
        elif self._clock.monotonic() - self._last_record_at > RECONNECT_AFTER_IDLE_S:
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
        """An engine needs only read access: it joins no group, and never creates the topic."""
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
        self._last_record_at = self._clock.monotonic()
        return consumer
