"""Projects beside the fold. Most of the work is in DuckDB, which lets go of the GIL and uses another core."""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self

from ledger.analytics import projections
from ledger.ledger import Ledger

EVERY_S = 0.5
MAX_LEAD_S = 2.0
"""How long the fold may run ahead of one catch-up. It bounds what a shutdown has left to project."""


class Projector:
    """For one thread, which calls `tend` between steps. Leaving it waits for the catch-up under way."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._thread = ThreadPoolExecutor(1, "cacheledger-projector")
        self._running: Future[bool] | None = None
        self._began = -EVERY_S
        self._failed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._thread.shutdown()

    def poll(self) -> None:
        """Starts a catch-up when one is due. Raises what the last one raised, until one succeeds."""
        if self._running and (self._running.done() or time.monotonic() - self._began >= MAX_LEAD_S):
            self._finish(self._running)
        if not self._running and (self._failed or time.monotonic() - self._began >= EVERY_S):
            self._began = time.monotonic()
            self._running = self._thread.submit(projections.catch_up, self._ledger, wait=False)
            if self._failed:
                self._finish(self._running)

    def _finish(self, running: Future[bool]) -> None:
        self._running, self._failed = None, True
        running.result()
        self._failed = False
