"""Periodic work on a background thread, which carries on through outages."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from cacheledger.clock import SYSTEM_CLOCK, Clock
from cacheledger.outages import OutageLog


@contextmanager
def run_periodically(
    step: Callable[[], object],
    every_s: float,
    logger: logging.Logger,
    failing: str,
    *,
    stop: threading.Event | None = None,
    last_step_s: float | None = None,
    clock: Clock = SYSTEM_CLOCK,
) -> Iterator[None]:
    """Calls `step` at once, and again `every_s` seconds after each call, until the block ends.

    A step that fails must leave its work for the next one to find. Its error is logged after the text
    `failing`, once for as long as it lasts. Leaving the block sets `stop` and waits for the running step: for
    at most `last_step_s`, or until it ends if that is None.
    """
    stop = stop or threading.Event()

    def run() -> None:
        outage = OutageLog(logger, failing)
        while not stop.is_set():
            try:
                step()
                outage.succeeded()
            except Exception as error:
                outage.failed(error)
            clock.wait(stop, every_s)

    thread = threading.Thread(target=run, name=logger.name, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join(last_step_s)
