"""A fault of ours never reaches SGLang, and its report never holds content."""

import logging
import traceback
from collections import Counter
from pathlib import Path
from typing import NoReturn

from cacheledger.monitoring.logs import json_handler

log = logging.getLogger("cacheledger")
_fault_counts: Counter[str] = Counter()


class RequestRefused(ValueError):
    """The one error that we raise into SGLang, which takes a ValueError for a bad request."""

    def __init__(self, status_code: int, message: str) -> None:
        super().__init__(message)
        self.status_code = status_code


def log_as_json(engine: str) -> None:
    """In one of SGLang's processes. Its own lines keep their form."""
    handler = json_handler(service="plugin", engine=engine)
    log.handlers, log.propagate = [handler], False


def log_fault(doing: str, error: BaseException) -> None:
    """Log the kind of fault and its place, ever more seldom as it repeats.

    The exception's message is left out, since it may quote a prompt.
    """
    _fault_counts[doing] += 1
    count = _fault_counts[doing]
    if count & (count - 1):
        return
    frames = traceback.extract_tb(error.__traceback__)[-4:]
    place = " > ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames)
    log.error("cacheledger: fault %d in %s: %s at %s", count, doing, type(error).__name__, place)


def log_startup_problems(*problems: str) -> None:
    """Make start-up problems hard to miss in SGLang's long log."""
    rule = "!" * 78
    log.error("\n".join(["", rule, *(f"cacheledger: {problem}" for problem in problems), rule]))


def refuse_to_start(*problems: str) -> NoReturn:
    """SGLang logs an Exception from a plugin and serves on. An operator who asked for a ledger must know."""
    log_startup_problems(*problems)
    raise SystemExit(2)
