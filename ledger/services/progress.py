"""How a long-running service reports its progress without printing anything itself."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

ProgressReporter = Callable[[str, int | None], AbstractContextManager[Callable[[int], None]]]
"""Starts a stage, given its name and its total if known. The stage is called with each amount done."""


@contextmanager
def no_progress(stage: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """The `ProgressReporter` of a caller that shows no progress."""
    yield lambda amount: None
