"""Lends DuckDB instances to readers. Opening one, and reading each file's footer, outweighs a small query."""

from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock
from typing import NamedTuple

import duckdb

from ledger.projections import parts

_MEMORY_MB = 2048
_MOST_IDLE = 2
_MOST_LOANS = 200
"""Bounds the footers that an instance remembers of files that merging has replaced."""


class _Instance(NamedTuple):
    duck: duckdb.DuckDBPyConnection
    state: object
    loans: int = 0


_idle: deque[_Instance] = deque()
_lock = Lock()


@contextmanager
def borrowed(state: object) -> Iterator[duckdb.DuckDBPyConnection]:
    """A session with variables and temporary views of its own, on an instance that nobody else is using.

    Footers hold some of a file's values, so all that was remembered under another `state` is dropped.
    """
    with _lock:
        if any(each.state != state for each in _idle):
            _idle.clear()
        instance = _idle.pop() if _idle else None
    if instance is None:
        instance = _Instance(parts.connect(_MEMORY_MB), state)
        instance.duck.execute("SET GLOBAL parquet_metadata_cache = true")
    with instance.duck.cursor() as session:
        session.execute("SET enable_progress_bar = false")
        yield session
    with _lock:
        if instance.loans < _MOST_LOANS and len(_idle) < _MOST_IDLE:
            _idle.append(instance._replace(loans=instance.loans + 1))
