"""The long-running consumer: it waits out outages, keeps projections fresh, and tends controls and alerts."""

import logging
import threading
from collections import Counter
from contextlib import ExitStack, closing
from functools import partial

from ingest.consuming.consumer import Consumer
from ingest.consuming.projecting import Projector
from ingest.consuming.survey import Survey
from ingest.consuming.vitals import Vitals
from ingest.controls.publishing import Publisher, can_publish, publish
from ingest.monitoring.address import Address
from ingest.monitoring.endpoint import Endpoint
from ingest.transport.record import Claim, Source
from ingest.transport.spool import SpoolSource
from ledger import projections
from ledger.alerts.running import alert_once, alerting
from ledger.backups.journal import journalling
from ledger.controls.watch import Watch, watching
from ledger.core.errors import Unavailable
from ledger.home import Home
from ledger.ledger import Ledger

POLL_S = 0.25
RETRY_S = 1.0

logger = logging.getLogger(__name__)


def run_consumer(
    ledger: Ledger, stop: threading.Event, *, until_idle: bool = False, listen: Address | None = None
) -> Counter[str]:
    """Returns once `stop` is set, with all that was read durable and signed."""
    with Consumer(ledger, partial(_open_source, ledger.home)) as consumer, ExitStack() as threads:
        vitals = Vitals(ledger.home, stop)
        if listen:
            survey = Survey(ledger)
            threads.enter_context(closing(Endpoint(listen, [vitals, survey], vitals.problem)))
            threads.enter_context(survey.running())
            logger.info("metrics and health are on %s", listen)
        if not can_publish(ledger):
            logger.warning("this host has no control key, so another consumer must publish the controls")
        elif not until_idle:
            vitals.publisher = threads.enter_context(Publisher(ledger))
        if not until_idle:
            threads.enter_context(watching(ledger))
            threads.enter_context(alerting(ledger))
            threads.enter_context(journalling(ledger))
        logger.info("consuming into %s", ledger.database.name)
        projector, outage = threads.enter_context(Projector(ledger)), ""
        while not stop.is_set():
            try:
                if not consumer.step(POLL_S) and until_idle and _caught_up(consumer.source):
                    break
                projector.tend()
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
                vitals.note(consumer, outage)
        consumer.sign()
        projections.catch_up(ledger)
        if until_idle:
            watch = Watch(ledger)
            while watch.step():
                pass
            if can_publish(ledger):
                publish(ledger)
            alert_once(ledger)
    return consumer.counts


def _open_source(home: Home, claim: Claim) -> Source:
    if home.kafka_url is None:
        return SpoolSource(home.spool, claim)
    from ingest.transport.kafka import KafkaSource

    return KafkaSource(home.kafka_url, claim)


def _caught_up(source: Source) -> bool:
    """A Kafka consumer that has no partition yet has not seen what is waiting."""
    lag = source.lag()
    return isinstance(source, SpoolSource) or (bool(lag) and not any(lag.values()))
