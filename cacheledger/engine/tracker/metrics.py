"""One replica's metrics and health, served by its tracker so that the scheduler pays nothing for them."""

import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import get_args

from prometheus_client.core import Metric
from prometheus_client.registry import Collector

from cacheledger.core.controls import ControlsStatus
from cacheledger.core.errors import BadInput
from cacheledger.core.events import Acknowledgement, DecisionEvent, Event, EventLoss, Hit, RestrictionCause
from cacheledger.engine.faults import log
from cacheledger.engine.frontend.controls_log import STATUS_WARNINGS
from cacheledger.engine.messages import ControlsAdopted
from cacheledger.engine.settings import EngineSettings
from cacheledger.engine.tracker.project_metrics import ProjectMetrics
from cacheledger.monitoring.address import ListenAddress
from cacheledger.monitoring.endpoint import MetricsEndpoint
from cacheledger.monitoring.metric_families import counter, gauge
from cacheledger.outages import OutageLog
from cacheledger.transport.emitter import SPOOL_BYTES, Emitter
from cacheledger.transport.kafka import Forwarder

RETRY_S = 1.0
NEARLY_FULL = 0.9


class ReplicaMetrics(Collector):
    """Counts events on their way to the emitter."""

    def __init__(
        self, settings: EngineSettings, replica: int, emitter: Emitter, forwarder: Forwarder | None
    ) -> None:
        self._settings, self._replica = settings, replica
        self._emitter, self._forwarder = emitter, forwarder
        self._requests = self._unlabelled = self._prompt = self._cached = self._lost = 0
        self._projects = ProjectMetrics()
        self._controls = 0
        self._workers: dict[int, ControlsAdopted] = {}
        self._status: ControlsStatus = "stale"
        self._outcomes = Counter(dict.fromkeys(("cached", "partly_cached", "uncached", "refused"), 0))
        self._causes = Counter(dict.fromkeys(get_args(RestrictionCause), 0))

    def emit(self, event: Event) -> None:
        if type(event) is Hit and not event.decode_only:
            self._requests += 1
            self._unlabelled += event.caller.entity is None
            self._prompt += event.prompt_tokens
            self._cached += event.cached_tokens or 0
            self._projects.count(event)
        elif type(event) is DecisionEvent:
            self._outcomes[event.outcome] += 1
            self._causes.update({each.cause for each in event.restrictions})
        elif type(event) is EventLoss:
            self._lost += event.count
        elif type(event) is Acknowledgement:
            self._controls = event.version
        self._emitter.emit(event)

    def on_controls_adopted(self, message: ControlsAdopted) -> None:
        """Keeps the worst status among the HTTP workers. The longest silent ones were replaced."""
        self._workers[message.worker] = message
        live = sorted(self._workers.values(), key=lambda each: each.at)[-message.workers :]
        self._status = max((each.status for each in live), key=get_args(ControlsStatus).index)

    def warning(self) -> str | None:
        """It leaves the replica ready: an outage reaches every replica at once, and all still serve."""
        return STATUS_WARNINGS.get(self._status) if self._settings.mode == "enforce" else None

    def problem(self) -> str | None:
        if self._emitter.spool_bytes() >= NEARLY_FULL * SPOOL_BYTES:
            return "the spool is nearly full, or full"
        return self._forwarder.problem if self._forwarder else None

    def collect(self) -> Iterator[Metric]:
        emitter, settings = self._emitter, self._settings
        about = {(settings.keys.engine, str(self._replica), settings.mode): 1}
        yield gauge("engine_info", "Which replica this is.", about, "engine", "replica", "mode")
        yield gauge("engine_ready", "1 while /readyz answers 200.", self.problem() is None)
        yield counter("engine_events", "Events produced, including dropped ones.", emitter.sequence)
        dropped = {("tracker",): self._lost, ("spool",): emitter.dropped}
        yield counter("engine_dropped_events", "Events dropped, by stage.", dropped, "stage")
        yield gauge("engine_spool_bytes", "Bytes in this host's spool.", emitter.spool_bytes())
        yield gauge("engine_spool_limit_bytes", "Spool size at which events are dropped.", SPOOL_BYTES)
        if self._forwarder:
            unsent = self._forwarder.waiting_bytes()
            yield gauge("engine_unsent_bytes", "Spooled bytes not yet acknowledged by Kafka.", unsent)
        yield counter("engine_requests", "Requests that looked in the cache.", self._requests)
        yield counter("engine_unlabelled_requests", "Requests with no valid credential.", self._unlabelled)
        yield counter("engine_prompt_tokens", "Prompt tokens, including cached ones.", self._prompt)
        yield counter("engine_cached_tokens", "Prompt tokens served from cache.", self._cached)
        yield from self._projects.collect()
        if settings.mode == "enforce":
            statuses = {(status,): status == self._status for status in get_args(ControlsStatus)}
            yield gauge("engine_controls_status", "1 for the controls' current status.", statuses, "status")
            outcomes = {(outcome,): count for outcome, count in self._outcomes.items()}
            causes = {(cause,): count for cause, count in self._causes.items()}
            yield counter("engine_decisions", "Requests, by what was decided.", outcomes, "outcome")
            yield counter("engine_restrictions", "Requests not wholly cached, by cause.", causes, "cause")
            yield gauge("engine_controls_version", "The controls last acknowledged.", self._controls)

    @contextmanager
    def serving(self) -> Iterator[None]:
        """Serves the metrics. A port in use is retried, since the previous tracker may still hold it."""
        stop = threading.Event()
        if base := self._settings.listen:
            address = ListenAddress(base.host, base.port + self._replica)
            threading.Thread(target=self._serve, args=(address, stop), daemon=True).start()
        try:
            yield
        finally:
            stop.set()

    def _serve(self, address: ListenAddress, stop: threading.Event) -> None:
        outage = OutageLog(log, "cacheledger: cannot serve metrics yet")
        while not stop.is_set():
            try:
                with closing(MetricsEndpoint(address, [self], self.problem, self.warning)):
                    log.info("cacheledger: metrics of replica %d are on %s", self._replica, address)
                    stop.wait()
            except BadInput as error:
                outage.failed(error)
                stop.wait(RETRY_S)
