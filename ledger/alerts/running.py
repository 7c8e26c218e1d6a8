"""Fires and delivers alerts beside a consumer, on threads of their own, so that the fold never waits."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from ledger.alerts.courier import Courier
from ledger.alerts.firing import Alerter
from ledger.core.errors import BadInput
from ledger.ledger import Ledger

JUDGE_EVERY_S = 30.0
DELIVER_EVERY_S = 1.0
_LAST_ANSWER_S = 2.0

logger = logging.getLogger(__name__)


@contextmanager
def alerting(ledger: Ledger) -> Iterator[None]:
    stop = threading.Event()
    judge = _start("budgets are not being checked", Alerter(ledger).step, JUDGE_EVERY_S, stop)
    courier = _start("alerts are not being sent", partial(Courier(ledger).step, stop), DELIVER_EVERY_S, stop)
    try:
        yield
    finally:
        stop.set()
        judge.join()
        courier.join(_LAST_ANSWER_S)  # An attempt that is cut short is made again, under the same id.


def alert_once(ledger: Ledger) -> None:
    Alerter(ledger).step()
    try:
        Courier(ledger).step()
    except BadInput as error:
        logger.warning("alerts are not being sent: %s", error)


def _start(failing: str, step: Callable[[], int], every_s: float, stop: threading.Event) -> threading.Thread:
    def run() -> None:
        problem = ""
        while not stop.is_set():
            try:
                step()
                problem = ""
            except Exception as error:  # Nothing is lost: the next step finds the same work.
                if problem != str(error):
                    logger.warning("%s: %s", failing, problem := str(error))
            stop.wait(every_s)

    thread = threading.Thread(target=run, name="cacheledger-alerts", daemon=True)
    thread.start()
    return thread
