"""One consumer's metrics and readiness. The consumer's thread writes them, and the endpoint reads them."""

import threading
from collections.abc import Iterator, Mapping

from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from cacheledger.clock import Clock
from cacheledger.home import Home
from cacheledger.monitoring.metric_families import counter, gauge
from cacheledger.transport.spool import layout
from ingest.consumer.pipeline import Consumer
from ledger.services.controls.publisher import ControlsPublisher

LAG_EVERY_S = 1.0
STALLED_S = 120.0
"""A step that takes longer makes the consumer unready. This exceeds the database's lock timeout."""


class ConsumerMetrics(Collector):
    def __init__(self, home: Home, stop: threading.Event, clock: Clock) -> None:
        self.publisher: ControlsPublisher | None = None
        self._home, self._stop, self._clock = home, stop, clock
        self._counts: Mapping[str, int] = {}
        self._lag: Mapping[str, int] = {}
        self._problem: str | None = "starting"
        self._updated_at = self._clock.monotonic()
        self._lag_at = -LAG_EVERY_S

    def update(self, consumer: Consumer, outage: str | None) -> None:
        """Call this on the consumer's thread after each step, whether or not the step succeeded."""
        self._counts = dict(consumer.counts)
        self._problem = outage or getattr(consumer.source, "problem", None)
        self._updated_at = self._clock.monotonic()
        if self._updated_at - self._lag_at >= LAG_EVERY_S:
            self._lag, self._lag_at = consumer.source.lag(), self._updated_at

    def problem(self) -> str | None:
        """Why the consumer is not ready, or None if it is."""
        if self._stop.is_set():
            return "stopping"
        if (step_s := self._clock.monotonic() - self._updated_at) > STALLED_S:
            return f"one step has taken {step_s:.0f} s so far"
        return self._problem

    def collect(self) -> Iterator[Metric]:
        yield gauge("consumer_ready", "1 while /readyz answers 200.", self.problem() is None)
        count = self._counts.get
        yield counter("consumer_events", "Events written to the ledger.", count("events", 0))
        yield counter("consumer_findings", "Findings in those events.", count("findings", 0))
        yield counter(
            "consumer_repeats", "Duplicate batches, which the ledger already held.", count("repeats", 0)
        )
        dead_letters = count("set_aside", 0) + count("conflicts", 0)
        yield counter("consumer_set_aside", "Records that became dead letters.", dead_letters)
        if self._home.kafka_url:
            by_partition = {(source.rpartition(":")[2],): lag for source, lag in self._lag.items()}
            yield gauge("consumer_lag_records", "Kafka records not yet read.", by_partition, "partition")
        else:
            yield gauge("consumer_lag_bytes", "Bytes of the spool not yet read.", sum(self._lag.values()))
            yield gauge("consumer_spool_bytes", "The size of the spool.", layout.size_bytes(self._home.spool))
        if self.publisher:
            yield gauge(
                "consumer_controls_published_timestamp_seconds",
                "When this consumer last published a heartbeat for the controls; 0 if never.",
                self.publisher.published_at / 1000,
            )
