"""Keeps this host's projections current in the background, since no consumer may be running on it.

A page then has little to catch up on, and an erasure reaches this host's files even if nobody opens a page.
"""

import logging
from contextlib import AbstractContextManager

from cacheledger.background import run_periodically
from dashboards import served_ledger
from ledger.analytics import projections

REFRESH_INTERVAL_S = 1.0
_SHUTDOWN_WAIT_S = 30.0

logger = logging.getLogger(__name__)


def refreshing_projections() -> AbstractContextManager[None]:
    return run_periodically(
        lambda: projections.catch_up(served_ledger.ledger(), wait=False),
        REFRESH_INTERVAL_S,
        logger,
        "the projections are not being kept current",
        last_step_s=_SHUTDOWN_WAIT_S,  # An interrupted refresh loses only one chunk of work.
    )
