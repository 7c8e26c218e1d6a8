"""Evaluates and sends alerts on their own threads in the consumer, so that ingestion never waits."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from cacheledger.background import run_periodically
from cacheledger.core.errors import BadInput
from ledger.ledger import Ledger
from ledger.services.alerts.evaluator import AlertEvaluator
from ledger.services.alerts.sender import AlertSender

EVALUATE_EVERY_S = 30.0
DELIVER_EVERY_S = 1.0
_SHUTDOWN_GRACE_S = 2.0

logger = logging.getLogger(__name__)


@contextmanager
def run_alert_workers(ledger: Ledger) -> Iterator[None]:
    stop = threading.Event()
    deliver = partial(AlertSender(ledger).step, stop)
    with (
        # An attempt that shutdown interrupts is retried later, under the same message id.
        run_periodically(
            deliver,
            DELIVER_EVERY_S,
            logger,
            "alerts are not being sent",
            stop=stop,
            last_step_s=_SHUTDOWN_GRACE_S,
            clock=ledger.clock,
        ),
        run_periodically(
            AlertEvaluator(ledger).step,
            EVALUATE_EVERY_S,
            logger,
            "budgets are not being checked",
            stop=stop,
            clock=ledger.clock,
        ),
    ):
        yield


def run_alerts_once(ledger: Ledger) -> None:
    AlertEvaluator(ledger).step()
    try:
        AlertSender(ledger).step()
    except BadInput as error:
        logger.warning("alerts are not being sent: %s", error)
