"""Updates the projections on a second thread. DuckDB releases the GIL, so this uses another core."""

from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self

from ledger.analytics import projections
from ledger.ledger import Ledger

EVERY_S = 0.5
MAX_LEAD_S = 2.0
"""The consumer waits for a catch-up that takes longer than this, so little is left to do at shutdown."""


class Projector:
    """The consumer's thread calls `poll` between steps. Exiting the context waits for a running catch-up."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._clock = ledger, ledger.clock
        self._executor = ThreadPoolExecutor(1, "cacheledger-projector")
        self._running: Future[bool] | None = None
        self._started_at = -EVERY_S
        self._failed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._executor.shutdown()

    def poll(self) -> None:
        """Starts a catch-up if one is due. After a failure, each call retries, and raises if that fails."""
        if self._running and (
            self._running.done() or self._clock.monotonic() - self._started_at >= MAX_LEAD_S
        ):
            self._finish(self._running)
        if not self._running and (self._failed or self._clock.monotonic() - self._started_at >= EVERY_S):
            self._started_at = self._clock.monotonic()
            self._running = self._executor.submit(projections.catch_up, self._ledger, wait=False)
            if self._failed:
                self._finish(self._running)

    def _finish(self, running: Future[bool]) -> None:
        self._running, self._failed = None, True
        running.result()
        self._failed = False
