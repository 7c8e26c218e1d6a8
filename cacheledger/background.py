"""Work that a service repeats on a thread of its own, through any outage."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def run_periodically(
    step: Callable[[], object],
    every_s: float,
    logger: logging.Logger,
    failing: str,
    *,
    stop: threading.Event | None = None,
    last_step_s: float | None = None,
) -> Iterator[None]:
    """Steps now, and again after each pause. A step that fails must leave its work for the next to find.

    An error is logged after the words `failing`, once for as long as it lasts. Leaving sets `stop`, and
    waits for the step under way: for `last_step_s`, or until it ends.
    """
    stop = stop or threading.Event()

    def run() -> None:
        problem = ""
        while not stop.is_set():
            try:
                step()
                problem = ""
            except Exception as error:
                if problem != str(error):
                    logger.warning("%s: %s", failing, problem := str(error))
            stop.wait(every_s)

    thread = threading.Thread(target=run, name=logger.name, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join(last_step_s)
