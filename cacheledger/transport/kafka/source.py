"""Reads a topic as one member of a consumer group, from positions kept in the ledger's database."""

import logging
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from kafka import ConsumerRebalanceListener, KafkaConsumer, OffsetAndMetadata, errors

from cacheledger.clock import SYSTEM_CLOCK, Clock
from cacheledger.core.errors import BadInput
from cacheledger.outages import OutageLog
from cacheledger.transport.kafka import internals
from cacheledger.transport.kafka.clients import CONNECT_TIMEOUT_MS, KafkaUnavailable, connect, ensure_topic
from cacheledger.transport.kafka.messages import to_delivery
from cacheledger.transport.kafka.url import KafkaUrl
from cacheledger.transport.record import POLL_BYTES, POLL_RECORDS, ClaimSource, Delivery

logger = logging.getLogger(__name__)

POLL_SLICE_S = 0.1  # the longest that a new assignment waits to be claimed
RETRY_S = 0.5


class _AssignmentListener(ConsumerRebalanceListener):  # type: ignore[misc]
    """Pauses newly assigned partitions until `KafkaSource` has claimed them.

    It runs on kafka-python's I/O thread, which must not wait for a database. `partitions` is a new object
    after every change.
    """

    def __init__(self, consumer: Any) -> None:
        self._consumer = consumer
        self.partitions: list[Any] = []

    def on_partitions_revoked(self, revoked: Iterable[Any]) -> None:
        self.partitions = []

    def on_partitions_assigned(self, assigned: Iterable[Any]) -> None:
        for partition in assigned:
            self._consumer.pause(partition)
            self._consumer.seek(partition, 0)
        self.partitions = sorted(assigned)


class KafkaSource:
    """A `RecordSource` for a topic. The first poll connects and creates the topic, and outages are retried.

    While the brokers are down, a poll returns nothing and may take some seconds longer than its timeout. A
    bad URL, login, certificate or permission raises BadInput.
    """

    def __init__(self, url: str | KafkaUrl, claim: ClaimSource, *, clock: Clock = SYSTEM_CLOCK) -> None:
        self._clock = clock
        self._outage = OutageLog(logger, "waiting for Kafka")
        self._url = KafkaUrl.parse(url)
        self._claim = claim
        self._consumer: Any = None
        self._assignment = _AssignmentListener(None)
        self._claimed: list[Any] | None = None
        self._topic: str | None = None
        self._partitions: dict[str, Any] = {}
        self._positions: dict[str, int] = {}
        self._end_offsets: dict[Any, int] = {}
        self._fetched: deque[Delivery] = deque()

    @property
    def problem(self) -> str | None:
        """Why Kafka cannot be read, or None."""
        return self._outage.cause

    def poll(self, timeout_s: float) -> list[Delivery]:
        deadline = self._clock.monotonic() + timeout_s
        if self._claimed is not self._assignment.partitions:
            self._fetched.clear()
        while not self._fetched:
            try:
                self._fetch(max(0.0, min(POLL_SLICE_S, deadline - self._clock.monotonic())))
            except errors.AuthorizationError as error:
                raise BadInput(f"{self._url}: the account may not read: {type(error).__name__}") from None
            except (KafkaUnavailable, errors.KafkaError) as error:
                self._outage.failed(error)
                self.close()
                self._clock.sleep(max(0.0, min(RETRY_S, deadline - self._clock.monotonic())))
            if self._clock.monotonic() >= deadline:
                break
        deliveries: list[Delivery] = []
        size = 0
        while self._fetched and size < POLL_BYTES and len(deliveries) < POLL_RECORDS:
            delivery = self._fetched.popleft()
            deliveries.append(delivery)
            size += len(delivery.record.data) if delivery.record else 0
            self._positions[delivery.source] = delivery.position
        return deliveries

    def done(self, deliveries: Sequence[Delivery]) -> None:
        """Commit offsets for the sake of lag monitors, without waiting. Reading never relies on them."""
        offsets = {
            self._partitions[each.source]: OffsetAndMetadata(each.position, "", -1)
            for each in deliveries
            if each.source in self._partitions
        }
        if offsets:
            with suppress(errors.KafkaError):
                self._consumer.commit_async(offsets)

    def lag(self) -> dict[str, int]:
        """Returns the lag at each partition's last fetch, or else at its claim. It makes no request."""
        lag = {}
        for source, partition in self._partitions.items():
            with suppress(errors.IllegalStateError, KeyError):  # it has just gone to another member
                if (end := self._consumer.highwater(partition)) is not None:
                    lag[source] = max(0, end - self._positions[source])
                else:  # A position past the end is work too: the partition will be read again.
                    lag[source] = abs(self._end_offsets[partition] - self._positions[source])
        return lag

    def rewind(self) -> None:
        self._claimed = None
        self._fetched.clear()

    def close(self) -> None:
        consumer, self._consumer = self._consumer, None
        self._assignment, self._partitions, self._topic = _AssignmentListener(None), {}, None
        self.rewind()
        if consumer is not None:
            with suppress(errors.KafkaError):
                consumer.close(autocommit=False, timeout_ms=2000)

    def _join_group(self) -> None:
        ensure_topic(self._url)
        self._consumer = connect(
            KafkaConsumer,
            self._url,
            group_id=self._url.group,
            enable_auto_commit=False,
            auto_offset_reset="none",
            allow_auto_create_topics=False,
            session_timeout_ms=10_000,
            heartbeat_interval_ms=1000,
            fetch_max_bytes=4 * POLL_BYTES,
            fetch_max_wait_ms=200,
            metrics_enabled=False,
        )
        internals.finish_joins_between_polls(self._consumer)
        self._assignment = _AssignmentListener(self._consumer)
        self._consumer.subscribe([self._url.topic], listener=self._assignment)

    def _fetch(self, timeout_s: float) -> None:
        if self._consumer is None:
            self._join_group()
        # Poll the group before claiming, so that a member which has lost a partition does not take it back.
        messages, out_of_range = {}, []
        try:
            messages = self._consumer.poll(timeout_s * 1000, POLL_RECORDS)
        except errors.OffsetOutOfRangeError as error:
            out_of_range = list(error.args[0])
        except errors.LogTruncationError as error:
            out_of_range = list(error.divergent_offsets)
        topic = internals.topic_identity(self._consumer, self._url.topic)
        assigned = self._assignment.partitions
        if self._topic not in (None, topic):
            raise KafkaUnavailable(f"{self._url} was deleted or recreated")
        if internals.is_connected(self._consumer):
            self._outage.succeeded()
        else:
            self._outage.failed(f"{self._url} does not answer")
        if assigned is not self._claimed:
            self._claim_partitions(assigned)
            return
        for partition in out_of_range:
            self._report_lost_offsets(partition)
        for partition, batch in messages.items():
            self._fetched.extend(to_delivery(message, *self._source_and_log(partition)) for message in batch)

    def _source_and_log(self, partition: Any) -> tuple[str, str]:
        return f"{self._topic}:{partition.partition}", f"kafka-{partition.partition}"

    def _claim_partitions(self, assigned: list[Any]) -> None:
        self._partitions, self._positions = {}, {}
        if assigned:
            self._end_offsets = self._consumer.end_offsets(assigned, CONNECT_TIMEOUT_MS)
            self._topic = internals.topic_identity(self._consumer, self._url.topic)
            for partition in assigned:
                source, log = self._source_and_log(partition)
                stored = self._claim(source, log)
                if assigned is not self._assignment.partitions:
                    return
                self._partitions[source] = partition
                self._positions[source] = stored or 0  # the earliest offset left would hide a loss
                self._consumer.seek(partition, self._positions[source])
            self._consumer.resume(*assigned)
        self._claimed = assigned

    def _report_lost_offsets(self, partition: Any) -> None:
        source, log = self._source_and_log(partition)
        position = self._positions[source]
        earliest = self._consumer.beginning_offsets([partition], CONNECT_TIMEOUT_MS)[partition]
        if position < earliest:
            damage = f"offsets {position} to {earliest - 1} were deleted by retention before being read"
        else:
            damage = f"the partition lost records before offset {position}; reading again from {earliest}"
        self._consumer.seek(partition, earliest)
        self._fetched.append(Delivery(source, log, earliest, None, damage))
