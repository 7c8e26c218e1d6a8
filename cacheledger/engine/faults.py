"""Logs the plugin's own faults. They never propagate into the engine, and no log line quotes a prompt."""

import logging
import traceback
from collections import Counter
from pathlib import Path
from typing import NoReturn

from cacheledger.monitoring.logs import json_handler

log = logging.getLogger("cacheledger")
_fault_counts: Counter[str] = Counter()


class RequestRefused(ValueError):
    """The only error that the plugin raises into an engine, which treats a ValueError as a bad request."""

    def __init__(self, status_code: int, message: str) -> None:
        super().__init__(message)
        self.status_code = status_code


def log_as_json(engine: str) -> None:
    """Logs our lines as JSON in one of the engine's processes. The engine's own lines keep their format."""
    handler = json_handler(service="plugin", engine=engine)
    log.handlers, log.propagate = [handler], False


def log_fault(activity: str, error: BaseException) -> None:
    """Logs the exception's type and location, at the 1st, 2nd, 4th, 8th... fault of this activity.

    The exception's message is left out, since it may quote a prompt.
    """
    _fault_counts[activity] += 1
    count = _fault_counts[activity]
    if count.bit_count() != 1:
        return
    frames = traceback.extract_tb(error.__traceback__)[-4:]
    location = " > ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames)
    log.error("cacheledger: fault %d in %s: %s at %s", count, activity, type(error).__name__, location)


def log_startup_problems(*problems: str) -> None:
    """Logs start-up problems between two rules, so that they stand out in the engine's long log."""
    rule = "!" * 78
    log.error("\n".join(["", rule, *(f"cacheledger: {problem}" for problem in problems), rule]))


def refuse_to_start(*problems: str) -> NoReturn:
    """Exits the process. An ordinary exception would not do: engines log it and serve without the plugin."""
    log_startup_problems(*problems)
    raise SystemExit(2)
