"""Lends DuckDB instances to readers. Opening one, and reading each file's footer, outweighs a small query."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from threading import Lock

import duckdb

from ledger.analytics.projections import parquet
from ledger.analytics.projections.manifest import ParquetFile

MEMORY_MB = 2048
_MAX_IDLE = 2
_MAX_LOANS = 200
"""Bounds the footers that an instance remembers of files that merging has replaced."""


class PooledDuckDB:
    def __init__(self, folder: Path, erasures: int) -> None:
        self.folder, self.erasures, self.loans = folder, erasures, 0
        self.duck = parquet.connect(MEMORY_MB)
        self.duck.execute("SET parquet_metadata_cache = true")
        self._files: dict[str, Sequence[ParquetFile]] = {}
        self._views: dict[str, str] = {}

    def show(self, table: str, files: Sequence[ParquetFile], view: str) -> None:
        """Sets the variable TABLE_files, and the table's view. An earlier borrower's may still stand."""
        if self._files.get(table) != files:
            self.duck.execute(f"SET VARIABLE {table}_files = $1", [parquet.escaped_paths(self.folder, files)])
            self._files[table] = files
        if self._views.get(table) != view:
            self.duck.execute(f"CREATE OR REPLACE VIEW {table} AS {view}")
            self._views[table] = view


_idle: list[PooledDuckDB] = []
_lock = Lock()


@contextmanager
def borrow(folder: Path, erasures: int) -> Iterator[PooledDuckDB]:
    """An instance that nobody else is using. Footers hold some values, so none is lent across an erasure."""
    with _lock:
        _idle[:] = [each for each in _idle if (each.folder, each.erasures) == (folder, erasures)]
        idle = _idle.pop() if _idle else None
    instance = idle or PooledDuckDB(folder, erasures)
    instance.loans += 1
    yield instance
    try:
        instance.duck.execute("RESET VARIABLE permitted")
    except duckdb.Error:  # An internal error has put the whole instance out of use.
        return
    with _lock:
        if instance.loans < _MAX_LOANS and len(_idle) < _MAX_IDLE:
            _idle.append(instance)
