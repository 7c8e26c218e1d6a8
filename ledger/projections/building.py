"""Brings the projections up to the logs, a bounded chunk at a time."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import duckdb
from filelock import FileLock, Timeout
from sqlalchemy import Connection

from ledger.core.entries import ADMIN_LOG
from ledger.core.errors import Unavailable
from ledger.ledger import Ledger
from ledger.projections import chunks, parts
from ledger.projections.manifest import Manifest, pinned, publish, sweep
from ledger.projections.private import PRIVATE, Unsealer, without_erased
from ledger.projections.rollups import ROLL_UPS, SUMMED_TABLES
from ledger.projections.tables import SCHEMA, TABLES
from ledger.store import checkpoints, logs, vault

_MEMORY_MB = 1024
MERGED_ROWS_PER_CHUNK = 100_000
"""Once a chunk's merges have written this many, the other tables wait for the next chunk."""


def catch_up(ledger: Ledger, *, wait: bool = True, progress: Callable[[int], None] = lambda _: None) -> bool:
    """Projects all that the logs held when it was called, and applies erasures. Any process may call it.

    With `wait` off, it returns False at once if another is at work. A crash loses at most one chunk's work.
    `progress` gets numbers of entries, which sum to the ledger's size if there is work to do.
    """
    try:
        with _building(ledger, wait) as folder:
            with pinned(folder) as manifest:
                pass
            _build(ledger, folder, manifest, progress)
    except Timeout:
        return False
    return True


def rebuild(ledger: Ledger, progress: Callable[[int], None] = lambda _: None) -> None:
    """Projects the logs from their first entries, trusting no file that is there."""
    with _building(ledger, wait=True) as folder:
        _build(ledger, folder, Manifest(), progress)


def describes(manifest: Manifest, connection: Connection) -> bool:
    """Whether the manifest is of this schema and ledger, and of a beginning of each log as it now stands."""
    if (manifest.schema, manifest.ledger) != (SCHEMA, checkpoints.ledger_name(connection)):
        return False
    for log, (entries, root) in ((log, (at.entries, at.root)) for log, at in manifest.positions.items()):
        last = next(logs.bundles(connection, log, entries - 1, entries), None)
        if last is None or last.root != root:
            return False
    return True


@contextmanager
def _building(ledger: Ledger, wait: bool) -> Iterator[Path]:
    folder = ledger.home.projections
    try:
        folder.mkdir(mode=0o700, exist_ok=True)
        with FileLock(folder / "build.lock", timeout=-1 if wait else 0):
            yield folder
    except Timeout:
        raise
    except (OSError, duckdb.IOException) as error:
        cause = str(error).partition("\n")[0]
        raise Unavailable(f"the projections in {folder} cannot be written: {cause}") from None


def _build(ledger: Ledger, folder: Path, manifest: Manifest, progress: Callable[[int], None]) -> None:
    with ledger.database.reading() as connection:
        sizes = {log: tree.size for log, tree in logs.heads(connection).items()}
        acts = sizes.pop(ADMIN_LOG, 0)
        erasures = vault.erasures(connection)
        if not (describes(manifest, connection) and manifest.intact(folder)):
            manifest = Manifest(checkpoints.ledger_name(connection), SCHEMA, erasures)

    def behind() -> bool:
        return (
            not manifest.parts
            or manifest.erasures != erasures
            or any(manifest.entries(log) < size for log, size in sizes.items())
        )

    if not behind():
        sweep(folder, manifest, only_current=[PRIVATE] if erasures else [])
        return
    unsealer, told = Unsealer(), 0
    with _duckdb().cursor() as duck:
        while behind():
            # One snapshot, so that the count of erasures describes the keys that unseal this chunk.
            with ledger.database.reading() as connection:
                erasures = vault.erasures(connection)
                if erasures != manifest.erasures and manifest.parts:
                    manifest.parts[PRIVATE] = [
                        without_erased(duck, connection, folder, part) for part in manifest.parts[PRIVATE]
                    ]
                manifest.erasures = erasures
                manifest.positions |= chunks.load(duck, connection, folder, manifest, sizes, unsealer)
                unsealer.load(duck, connection)
            _project(duck, folder, manifest)
            _compact(duck, folder, manifest)
            publish(folder, manifest, only_current=[PRIVATE] if erasures else [])
            done = acts + sum(map(manifest.entries, sizes))
            progress(done - told)
            told = done


@cache
def _duckdb() -> duckdb.DuckDBPyConnection:
    """Kept, as opening one takes longer than a small chunk does. Each cursor has its own temporary tables."""
    return parts.connect(_MEMORY_MB, threads=1)


def _compact(duck: duckdb.DuckDBPyConnection, folder: Path, manifest: Manifest) -> None:
    """Tables grow in step, so their large merges fall due together, and would hold back fresh data."""
    merged_rows = 0
    for table, files in sorted(manifest.parts.items(), key=lambda each: -len(each[1])):
        manifest.parts[table] = fewer = parts.compacted(duck, folder, table, files)
        if len(fewer) < len(files) and (merged_rows := merged_rows + fewer[-1].rows) >= MERGED_ROWS_PER_CHUNK:
            return


def _project(duck: duckdb.DuckDBPyConnection, folder: Path, manifest: Manifest) -> None:
    summed = {name: f"({TABLES[name].select})" for name in SUMMED_TABLES}
    for name, table in TABLES.items():
        select = table.select or "FROM unsealed"
        if roll_up := ROLL_UPS.get(name):
            select = roll_up.summed(roll_up.rows.format_map(summed))
        files = manifest.parts.get(name, [])
        # A table with no rows keeps one empty file, which gives readers its columns.
        part = parts.write(duck, folder, name, select, needed_if_empty=not files)
        if part.rows or not files:
            manifest.parts[name] = [*(old for old in files if old.rows), part]
    duck.execute("DROP TABLE entries; DROP TABLE unsealed")
