"""Lends DuckDB instances to readers. Opening one, and reading each file's footer, outweighs a small query."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from threading import Lock

import duckdb

from ledger.projections import parts
from ledger.projections.manifest import Part

MEMORY_MB = 2048
_MOST_IDLE = 2
_MOST_LOANS = 200
"""Bounds the footers that an instance remembers of files that merging has replaced."""


class Instance:
    def __init__(self, folder: Path, erasures: int) -> None:
        self.folder, self.erasures, self.loans = folder, erasures, 0
        self.duck = parts.connect(MEMORY_MB)
        self.duck.execute("SET parquet_metadata_cache = true")
        self._files: dict[str, Sequence[Part]] = {}
        self._views: dict[str, str] = {}

    def show(self, table: str, files: Sequence[Part], view: str) -> None:
        """Sets the variable TABLE_files, and the table's view. An earlier borrower's may still stand."""
        if self._files.get(table) != files:
            self.duck.execute(f"SET VARIABLE {table}_files = $1", [parts.paths(self.folder, files)])
            self._files[table] = files
        if self._views.get(table) != view:
            self.duck.execute(f"CREATE OR REPLACE VIEW {table} AS {view}")
            self._views[table] = view


_idle: list[Instance] = []
_lock = Lock()


@contextmanager
def borrowed(folder: Path, erasures: int) -> Iterator[Instance]:
    """An instance that nobody else is using. Footers hold some values, so none is lent across an erasure."""
    with _lock:
        _idle[:] = [each for each in _idle if (each.folder, each.erasures) == (folder, erasures)]
        idle = _idle.pop() if _idle else None
    instance = idle or Instance(folder, erasures)
    instance.loans += 1
    yield instance
    try:
        instance.duck.execute("RESET VARIABLE permitted")
    except duckdb.Error:  # An internal error has put the whole instance out of use.
        return
    with _lock:
        if instance.loans < _MOST_LOANS and len(_idle) < _MOST_IDLE:
            _idle.append(instance)
