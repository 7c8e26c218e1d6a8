"""The long-running consumer: it waits out outages, keeps projections fresh, and tends controls and alerts."""

import logging
import threading
from collections import Counter
from contextlib import ExitStack, closing
from functools import partial

from cacheledger.core.errors import Unavailable
from cacheledger.home import Home
from cacheledger.monitoring.address import ListenAddress
from cacheledger.monitoring.endpoint import MetricsEndpoint
from cacheledger.transport.record import ClaimSource, RecordSource
from cacheledger.transport.spool import SpoolSource
from ingest.consumer.consumer_metrics import ConsumerMetrics
from ingest.consumer.ledger_metrics import LedgerMetrics
from ingest.consumer.pipeline import Consumer
from ingest.consumer.projector import Projector
from ledger.analytics import projections
from ledger.ledger import Ledger
from ledger.services.alerts.workers import run_alert_workers, run_alerts_once
from ledger.services.controls.publisher import ControlsPublisher, can_publish, publish_controls
from ledger.services.controls.watcher import ControlWatcher, watch_in_background
from ledger.services.journal import updating_journal

POLL_S = 0.25
RETRY_S = 1.0

logger = logging.getLogger(__name__)


def run_consumer(
    ledger: Ledger, stop: threading.Event, *, until_idle: bool = False, listen: ListenAddress | None = None
) -> Counter[str]:
    """Returns once `stop` is set, with all that was read durable and signed."""
    with Consumer(ledger, partial(_open_source, ledger.home)) as consumer, ExitStack() as threads:
        vitals = ConsumerMetrics(ledger.home, stop)
        if listen:
            survey = LedgerMetrics(ledger)
            threads.enter_context(closing(MetricsEndpoint(listen, [vitals, survey], vitals.problem)))
            threads.enter_context(survey.running())
            logger.info("metrics and health are on %s", listen)
        if not can_publish(ledger):
            logger.warning("this host has no control key, so another consumer must publish the controls")
        elif not until_idle:
            vitals.publisher = threads.enter_context(ControlsPublisher(ledger))
        if not until_idle:
            threads.enter_context(watch_in_background(ledger))
            threads.enter_context(run_alert_workers(ledger))
            threads.enter_context(updating_journal(ledger))
        logger.info("consuming into %s", ledger.database.name)
        projector, outage = threads.enter_context(Projector(ledger)), ""
        while not stop.is_set():
            try:
                if not consumer.step(POLL_S) and until_idle and _caught_up(consumer.source):
                    break
                projector.poll()
            except Unavailable as error:
                if until_idle:
                    raise
                if outage != str(error):
                    logger.warning("%s; trying again", outage := str(error))
                stop.wait(RETRY_S)
            else:
                if outage:
                    logger.info("consuming again")
                outage = ""
            if listen:
                vitals.update(consumer, outage)
        consumer.sign()
        projections.catch_up(ledger)
        if until_idle:
            watch = ControlWatcher(ledger)
            while watch.step():
                pass
            if can_publish(ledger):
                publish_controls(ledger)
            run_alerts_once(ledger)
    return consumer.counts


def _open_source(home: Home, claim: ClaimSource) -> RecordSource:
    if home.kafka_url is None:
        return SpoolSource(home.spool, claim)
    from cacheledger.transport.kafka import KafkaSource

    return KafkaSource(home.kafka_url, claim)


def _caught_up(source: RecordSource) -> bool:
    """A Kafka consumer that has no partition yet has not seen what is waiting."""
    lag = source.lag()
    return isinstance(source, SpoolSource) or (bool(lag) and not any(lag.values()))
