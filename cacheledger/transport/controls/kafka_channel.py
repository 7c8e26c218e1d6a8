"""The controls channel on Kafka: a compacted topic with one partition, named after the events topic."""

import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from kafka import KafkaConsumer, KafkaProducer, TopicPartition, errors

from cacheledger.clock import Clock
from cacheledger.core.controls import CONTROLS_HEARTBEAT_MS, MAX_MESSAGE_BYTES
from cacheledger.core.errors import Unavailable
from cacheledger.transport.controls.protocol import ChannelKey
from cacheledger.transport.kafka import KafkaUnavailable, KafkaUrl, connect, ensure_topic, internals

TOPIC_SUFFIX = ".controls"
TOPIC_CONFIG = {
    "cleanup.policy": "compact",
    "compression.type": "producer",
    "max.message.bytes": str(MAX_MESSAGE_BYTES),
}
PROMPT_COMPACTION = {"segment.ms": "600000", "max.compaction.lag.ms": "600000", "min.compaction.lag.ms": "0"}
"""A replaced record can hold the pseudonyms of a finished purge. Managed brokers may refuse these."""
SEND_TIMEOUT_MS = 5000
POLL_MS = 200
TAIL_RECORDS = 32
"""How far from the topic's end a new reader first looks for the controls."""
RECONNECT_AFTER_IDLE_S = 3 * CONTROLS_HEARTBEAT_MS / 1000
"""After this long with no record, the reader reconnects, because the topic may have been recreated."""


def controls_url(events: KafkaUrl) -> KafkaUrl:
    return replace(events, topic=events.topic + TOPIC_SUFFIX, partitions=1, retention_ms=None)


class KafkaChannel:
    def __init__(self, events_url: str, clock: Clock) -> None:
        self._clock = clock
        self.url = controls_url(KafkaUrl.parse(events_url))
        self._partition = TopicPartition(self.url.topic, 0)
        self._at_start = True
        self._producer: Any = None
        self._consumer: Any = None
        self._last_record_at = 0.0

    def send(self, records: Sequence[tuple[ChannelKey, bytes]]) -> None:
        try:
            self._producer = self._producer or self._connect_producer()
            for key, data in records:
                sent = self._producer.send(self.url.topic, key=key.encode(), value=data, partition=0)
                sent.get(timeout=SEND_TIMEOUT_MS / 1000)
        except errors.MessageSizeTooLargeError:
            self.close()
            raise Unavailable(
                f"the controls are too large for {self.url}; set max.message.bytes={MAX_MESSAGE_BYTES} on it"
            ) from None
        except (KafkaUnavailable, errors.KafkaError) as error:
            self.close()
            raise Unavailable(f"the controls could not be sent to {self.url}: {error}") from None

    def poll(self, stop: threading.Event) -> list[tuple[str, bytes]]:
        try:
            self._consumer = self._consumer or self._connect_consumer()
            messages = self._fetch()
            if messages and self._at_start:
                messages, self._at_start = self._skip_replaced(messages), False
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

    def _fetch(self) -> list[Any]:
        return [each for batch in self._consumer.poll(POLL_MS).values() for each in batch]

    def _skip_replaced(self, oldest: list[Any]) -> list[Any]:
        """Returns a tail that holds the newest controls. A broker may keep days of records uncompacted."""
        end = self._consumer.end_offsets([self._partition], SEND_TIMEOUT_MS)[self._partition]
        unread, length = oldest[-1].offset + 1, TAIL_RECORDS
        while True:
            start = max(unread, end - length)
            tail = self._read(start, end)
            if any(each.key == b"controls" for each in tail):
                return tail
            if start == unread:
                return oldest + tail
            length *= 8

    def _read(self, start: int, end: int) -> list[Any]:
        self._consumer.seek(self._partition, start)
        messages: list[Any] = []
        empty_polls = 0
        while start < end:
            if fetched := self._fetch():
                messages += fetched
                start, empty_polls = fetched[-1].offset + 1, 0
            elif (empty_polls := empty_polls + 1) * POLL_MS > 2 * SEND_TIMEOUT_MS:
                raise KafkaUnavailable("its newest records did not arrive")
        return messages

    def _connect_producer(self) -> Any:
        ensure_topic(self.url, TOPIC_CONFIG, PROMPT_COMPACTION)
        return connect(
            KafkaProducer,
            self.url,
            acks="all",
            linger_ms=0,
            compression_type="gzip",  # Any kafka-python reads it.
            # This counts bytes before compression. Version 0.1.0 recorded controls of any size.
            max_request_size=8 * MAX_MESSAGE_BYTES,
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
        consumer.assign([self._partition])
        self._last_record_at, self._at_start = self._clock.monotonic(), True
        return consumer
