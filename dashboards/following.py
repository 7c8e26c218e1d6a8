"""Keeps this host's projections current where no consumer may be beside it, with or without a viewer.

A page then has little to catch up on, and an erasure reaches this host's files unasked.
"""

import logging
from contextlib import AbstractContextManager

from dashboards import source
from ledger import projections
from ledger.background import repeating

EVERY_S = 1.0
_LAST_WORK_S = 30.0

logger = logging.getLogger(__name__)


def following() -> AbstractContextManager[None]:
    return repeating(
        lambda: projections.catch_up(source.ledger(), wait=False),
        EVERY_S,
        logger,
        "the projections are not being kept current",
        last_step_s=_LAST_WORK_S,  # Work that is cut short loses one chunk.
    )
