"""How one consumer is doing. Its own thread writes this, and the endpoint's threads read it."""

import threading
import time
from collections.abc import Iterator, Mapping

from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from cacheledger.home import Home
from cacheledger.monitoring.metric_families import counter, gauge
from cacheledger.transport.spool import layout as spool
from ingest.consumer.pipeline import Consumer
from ledger.services.controls.publisher import ControlsPublisher

LAG_EVERY_S = 1.0
STALLED_S = 120.0
"""Longer than the database makes a writer wait for a lock."""


class ConsumerMetrics(Collector):
    def __init__(self, home: Home, stop: threading.Event) -> None:
        self.publisher: ControlsPublisher | None = None
        self._home, self._stop = home, stop
        self._counts: Mapping[str, int] = {}
        self._lag: Mapping[str, int] = {}
        self._problem: str | None = "starting"
        self._noted_at = time.monotonic()
        self._lag_at = -LAG_EVERY_S

    def update(self, consumer: Consumer, outage: str) -> None:
        """On the consumer's thread, after each step, whether or not it worked."""
        self._counts = dict(consumer.counts)
        self._problem = outage or getattr(consumer.source, "problem", None)
        self._noted_at = time.monotonic()
        if self._noted_at - self._lag_at >= LAG_EVERY_S:
            self._lag, self._lag_at = consumer.source.lag(), self._noted_at

    def problem(self) -> str | None:
        if self._stop.is_set():
            return "stopping"
        if (quiet_s := time.monotonic() - self._noted_at) > STALLED_S:
            return f"one step has taken {quiet_s:.0f} s so far"
        return self._problem

    def collect(self) -> Iterator[Metric]:
        yield gauge("consumer_ready", "1 while /readyz answers 200.", self.problem() is None)
        count = self._counts.get
        yield counter("consumer_events", "Events folded.", count("events", 0))
        yield counter("consumer_findings", "Findings in the events folded.", count("findings", 0))
        yield counter("consumer_repeats", "Batches that the ledger already held.", count("repeats", 0))
        unread = count("set_aside", 0) + count("conflicts", 0)
        yield counter("consumer_set_aside", "Records that could not be folded.", unread)
        if self._home.kafka_url:
            by_partition = {(source.rpartition(":")[2],): lag for source, lag in self._lag.items()}
            yield gauge("consumer_lag_records", "Kafka records still unread.", by_partition, "partition")
        else:
            yield gauge("consumer_lag_bytes", "Of the spool, still unread.", sum(self._lag.values()))
            yield gauge("consumer_spool_bytes", "What the spool holds.", spool.size_bytes(self._home.spool))
        if self.publisher:
            yield gauge(
                "consumer_controls_published_timestamp_seconds",
                "When this consumer last signed that the controls are current; 0 if never.",
                self.publisher.published_at / 1000,
            )
