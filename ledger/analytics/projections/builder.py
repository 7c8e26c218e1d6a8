"""Brings the projections up to the logs, a bounded chunk at a time."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import duckdb
from filelock import FileLock, Timeout
from sqlalchemy import Connection

from cacheledger.core.entries import ADMIN_LOG
from cacheledger.core.errors import Unavailable
from ledger.analytics.projections import chunks, parquet
from ledger.analytics.projections.manifest import (
    ProjectionManifest,
    delete_unused_files,
    pin_manifest,
    publish_manifest,
)
from ledger.analytics.projections.private_table import PRIVATE, Unsealer, remove_erased_rows
from ledger.analytics.projections.rollups import ROLL_UPS, SOURCE_TABLES
from ledger.analytics.projections.tables import SCHEMA_VERSION, TABLES
from ledger.ledger import Ledger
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
        with _build_lock(ledger, wait) as folder:
            with pin_manifest(folder) as manifest:
                pass
            _build(ledger, folder, manifest, progress)
    except Timeout:
        return False
    return True


def rebuild(ledger: Ledger, progress: Callable[[int], None] = lambda _: None) -> None:
    """Projects the logs from their first entries, trusting no file that is there."""
    with _build_lock(ledger, wait=True) as folder:
        _build(ledger, folder, ProjectionManifest(), progress)


def manifest_matches_ledger(manifest: ProjectionManifest, connection: Connection) -> bool:
    """Whether the manifest is of this schema and ledger, and of a beginning of each log as it now stands."""
    if (manifest.schema, manifest.ledger) != (SCHEMA_VERSION, checkpoints.ledger_name(connection)):
        return False
    for log, (entries, root) in ((log, (at.entries, at.root)) for log, at in manifest.positions.items()):
        last = next(logs.bundles(connection, log, entries - 1, entries), None)
        if last is None or last.root != root:
            return False
    return True


@contextmanager
def _build_lock(ledger: Ledger, wait: bool) -> Iterator[Path]:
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


def _build(
    ledger: Ledger, folder: Path, manifest: ProjectionManifest, progress: Callable[[int], None]
) -> None:
    with ledger.database.reading() as connection:
        sizes = {log: tree.size for log, tree in logs.heads(connection).items()}
        acts = sizes.pop(ADMIN_LOG, 0)
        erasures = vault.count_tombstones(connection)
        if not (manifest_matches_ledger(manifest, connection) and manifest.is_intact(folder)):
            manifest = ProjectionManifest(checkpoints.ledger_name(connection), SCHEMA_VERSION, erasures)

    def behind() -> bool:
        return (
            not manifest.parts
            or manifest.erasures != erasures
            or any(manifest.entries(log) < size for log, size in sizes.items())
        )

    if not behind():
        delete_unused_files(folder, manifest, only_current=[PRIVATE] if erasures else [])
        return
    unsealer, told = Unsealer(), 0
    with _shared_duckdb().cursor() as duck:
        while behind():
            # One snapshot, so that the count of erasures describes the keys that unseal this chunk.
            with ledger.database.reading() as connection:
                erasures = vault.count_tombstones(connection)
                if erasures != manifest.erasures and manifest.parts:
                    manifest.parts[PRIVATE] = [
                        remove_erased_rows(duck, connection, folder, part) for part in manifest.parts[PRIVATE]
                    ]
                manifest.erasures = erasures
                manifest.positions |= chunks.load_chunk(duck, connection, folder, manifest, sizes, unsealer)
                unsealer.load(duck, connection)
            _project_chunk(duck, folder, manifest)
            _compact(duck, folder, manifest)
            publish_manifest(folder, manifest, only_current=[PRIVATE] if erasures else [])
            done = acts + sum(map(manifest.entries, sizes))
            progress(done - told)
            told = done


@cache
def _shared_duckdb() -> duckdb.DuckDBPyConnection:
    """Kept, as opening one takes longer than a small chunk does. Each cursor has its own temporary tables."""
    return parquet.connect(_MEMORY_MB, threads=1)


def _compact(duck: duckdb.DuckDBPyConnection, folder: Path, manifest: ProjectionManifest) -> None:
    """Tables grow in step, so their large merges fall due together, and would hold back fresh data."""
    merged_rows = 0
    for table, files in sorted(manifest.parts.items(), key=lambda each: -len(each[1])):
        manifest.parts[table] = fewer = parquet.compact_files(duck, folder, table, files)
        if len(fewer) < len(files) and (merged_rows := merged_rows + fewer[-1].rows) >= MERGED_ROWS_PER_CHUNK:
            return


def _project_chunk(duck: duckdb.DuckDBPyConnection, folder: Path, manifest: ProjectionManifest) -> None:
    summed = {name: f"({TABLES[name].select})" for name in SOURCE_TABLES}
    for name, table in TABLES.items():
        select = table.select or "FROM unsealed"
        if roll_up := ROLL_UPS.get(name):
            select = roll_up.sum_sql(roll_up.rows.format_map(summed))
        files = manifest.parts.get(name, [])
        # A table with no rows keeps one empty file, which gives readers its columns.
        part = parquet.write_file(duck, folder, name, select, needed_if_empty=not files)
        if part.rows or not files:
            manifest.parts[name] = [*(old for old in files if old.rows), part]
    duck.execute("DROP TABLE entries; DROP TABLE unsealed")
