"""Fires and delivers alerts beside a consumer, on threads of their own, so that the fold never waits."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from ledger.alerts.courier import Courier
from ledger.alerts.firing import Alerter
from ledger.background import repeating
from ledger.core.errors import BadInput
from ledger.ledger import Ledger

JUDGE_EVERY_S = 30.0
DELIVER_EVERY_S = 1.0
_LAST_ANSWER_S = 2.0

logger = logging.getLogger(__name__)


@contextmanager
def alerting(ledger: Ledger) -> Iterator[None]:
    stop = threading.Event()
    deliver = partial(Courier(ledger).step, stop)
    with (
        # An attempt that is cut short is made again, under the same id.
        repeating(
            deliver,
            DELIVER_EVERY_S,
            logger,
            "alerts are not being sent",
            stop=stop,
            last_step_s=_LAST_ANSWER_S,
        ),
        repeating(Alerter(ledger).step, JUDGE_EVERY_S, logger, "budgets are not being checked", stop=stop),
    ):
        yield


def alert_once(ledger: Ledger) -> None:
    Alerter(ledger).step()
    try:
        Courier(ledger).step()
    except BadInput as error:
        logger.warning("alerts are not being sent: %s", error)
