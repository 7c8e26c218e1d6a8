"""Keeps this host's projections current where no consumer may be beside it, with or without a viewer.

A page then has little to catch up on, and an erasure reaches this host's files unasked.
"""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from dashboards import source
from ledger import projections

EVERY_S = 1.0
_LAST_WORK_S = 30.0

logger = logging.getLogger(__name__)


@contextmanager
def following() -> Iterator[None]:
    stopping = threading.Event()
    thread = threading.Thread(target=_follow, args=(stopping,), name="cacheledger-following", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        thread.join(_LAST_WORK_S)  # Work that is cut short loses one chunk.


def _follow(stopping: threading.Event) -> None:
    problem = ""
    while not stopping.is_set():
        try:
            projections.catch_up(source.ledger(), wait=False)
            problem = ""
        except Exception as error:  # A page meets the same error, and shows it.
            if problem != str(error):
                logger.warning("the projections are not being kept current: %s", problem := str(error))
        stopping.wait(EVERY_S)
