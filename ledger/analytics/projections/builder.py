"""Updates the projections from the logs, one bounded chunk at a time."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from itertools import chain
from pathlib import Path

import duckdb
from filelock import FileLock, Timeout
from sqlalchemy import Connection

from cacheledger.core.entries import ADMIN_LOG
from cacheledger.core.errors import Unavailable
from ledger.analytics.projections import chunks, parquet
from ledger.analytics.projections.checksums import DamagedProjection, check_files
from ledger.analytics.projections.manifest import (
    ProjectionManifest,
    delete_unused_files,
    pin_manifest,
    publish_manifest,
)
from ledger.analytics.projections.private_table import PRIVATE, Unsealer, remove_erased_rows
from ledger.analytics.projections.rollups import ROLL_UPS
from ledger.analytics.projections.tables import SCHEMA_VERSION, TABLES
from ledger.ledger import Ledger
from ledger.store import checkpoints, logs, vault

_MEMORY_MB = 1024
MERGED_ROWS_PER_CHUNK = 100_000
"""Once a chunk's merges have written this many rows, the other tables wait for the next chunk."""

logger = logging.getLogger(__name__)


def catch_up(ledger: Ledger, *, wait: bool = True, progress: Callable[[int], None] = lambda _: None) -> bool:
    """Projects the entries that exist when it is called, and applies erasures. Any process may call it.

    It returns False at once if the home is read-only or, with `wait=False`, another process is projecting.
    A crash loses at most one chunk's work. `progress` is called with entry counts that add up to the
    ledger's size, if there is work.
    """
    if ledger.read_only:
        return False
    try:
        with _build_lock(ledger, wait) as folder:
            _update(ledger, folder, progress)
    except Timeout:
        return False
    return True


def repair(ledger: Ledger) -> str | None:
    """Reads every file, and derives them all again if one is damaged. Returns that file's name, if any."""
    with _build_lock(ledger, wait=True) as folder:
        return _update(ledger, folder, lambda _: None, check=True)


def rebuild(ledger: Ledger, progress: Callable[[int], None] = lambda _: None) -> None:
    """Projects the logs from their first entries, ignoring the existing files."""
    with _build_lock(ledger, wait=True) as folder:
        _build(ledger, folder, ProjectionManifest(), progress)


def manifest_matches_ledger(manifest: ProjectionManifest, connection: Connection) -> bool:
    """Whether the manifest has this schema and ledger, and covers a prefix of each log as it is now."""
    if (manifest.schema, manifest.ledger) != (SCHEMA_VERSION, checkpoints.ledger_name(connection)):
        return False
    for log, position in manifest.positions.items():
        last = next(logs.bundles(connection, log, position.entries - 1, position.entries), None)
        if last is None or last.root != position.tree.root:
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


def _update(
    ledger: Ledger, folder: Path, progress: Callable[[int], None], *, check: bool = False
) -> str | None:
    with pin_manifest(folder) as manifest:
        pass
    try:
        if check:
            check_files(folder, chain.from_iterable(manifest.parts.values()))
        _build(ledger, folder, manifest, progress)
    except DamagedProjection as damaged:
        logger.warning("%s is damaged or missing, so the projections are being derived again", damaged)
        _build(ledger, folder, ProjectionManifest(), progress)
        return str(damaged)
    return None


def _build(
    ledger: Ledger, folder: Path, manifest: ProjectionManifest, progress: Callable[[int], None]
) -> None:
    with ledger.database.reading() as connection:
        sizes = {log: tree.size for log, tree in logs.heads(connection).items()}
        admin_entries = sizes.pop(ADMIN_LOG, 0)
        erasures = vault.count_tombstones(connection)
        if not manifest_matches_ledger(manifest, connection):
            manifest = ProjectionManifest(checkpoints.ledger_name(connection), SCHEMA_VERSION, erasures)

    def is_behind() -> bool:
        return (
            not manifest.parts
            or manifest.erasures != erasures
            or any(manifest.entries(log) < size for log, size in sizes.items())
        )

    if not is_behind():
        delete_unused_files(folder, manifest, only_current=[PRIVATE] if erasures else [])
        return
    unsealer, reported = Unsealer(), 0
    with _shared_duckdb().cursor() as duck:
        while is_behind():
            # Use one snapshot, so that the erasure count matches the keys that unseal this chunk.
            with ledger.database.reading() as connection:
                erasures = vault.count_tombstones(connection)
                if erasures != manifest.erasures and manifest.parts:
                    manifest.parts[PRIVATE] = [
                        remove_erased_rows(duck, connection, folder, file) for file in manifest.parts[PRIVATE]
                    ]
                manifest.erasures = erasures
                manifest.positions |= chunks.load_chunk(duck, connection, folder, manifest, sizes, unsealer)
                unsealer.load(duck, connection)
            _project_chunk(duck, folder, manifest)
            _compact(duck, folder, manifest)
            publish_manifest(folder, manifest, only_current=[PRIVATE] if erasures else [])
            done = admin_entries + sum(map(manifest.entries, sizes))
            progress(done - reported)
            reported = done


@cache
def _shared_duckdb() -> duckdb.DuckDBPyConnection:
    """Opening DuckDB takes longer than a small chunk does. Each cursor has its own temporary tables."""
    return parquet.connect(_MEMORY_MB, threads=1)


def _compact(duck: duckdb.DuckDBPyConnection, folder: Path, manifest: ProjectionManifest) -> None:
    """Merges small files, up to a limit per chunk.

    Tables grow in step, so their large merges fall due together, and doing them all would delay new data.
    """
    merged_rows = 0
    for table, files in sorted(manifest.parts.items(), key=lambda each: -len(each[1])):
        compacted = parquet.compact_files(duck, folder, table, files)
        manifest.parts[table] = compacted
        if len(compacted) < len(files):
            merged_rows += compacted[-1].rows
            if merged_rows >= MERGED_ROWS_PER_CHUNK:
                return


def _project_chunk(duck: duckdb.DuckDBPyConnection, folder: Path, manifest: ProjectionManifest) -> None:
    """Adds a file to each table that the loaded chunk has rows for."""
    with_input = _tables_with_input(duck)
    for name in TABLES:
        files = manifest.parts.get(name, [])
        # A table with no rows keeps one empty file, from which readers get its columns.
        if name in with_input:
            new = parquet.write_file(duck, folder, name, _table_query(name), needed_if_empty=not files)
            if new.rows or not files:
                manifest.parts[name] = [*(old for old in files if old.rows), new]
        elif not files:
            manifest.parts[name] = [parquet.write_empty_file(duck, folder, name, _table_query(name))]
    duck.execute("DROP TABLE entries; DROP TABLE unsealed")


def _tables_with_input(duck: duckdb.DuckDBPyConnection) -> set[str]:
    """Planning a table's query costs more than a small chunk's rows do, so the others are not run."""
    checks = {name: f"bool_or({table.condition})" for name, table in TABLES.items() if table.condition}
    checks[PRIVATE] = "EXISTS (FROM unsealed)"
    [results] = duck.execute(f"SELECT {', '.join(checks.values())} FROM entries").fetchall()
    names = {name for name, has_input in zip(checks, results, strict=True) if has_input}
    return names | {name for name, roll_up in ROLL_UPS.items() if names.intersection(roll_up.sources)}


def _table_query(name: str) -> str:
    if name == PRIVATE:
        return "FROM unsealed"
    if name in ROLL_UPS:
        roll_up = ROLL_UPS[name]
        sources = {source: f"({TABLES[source].query})" for source in roll_up.sources}
        return roll_up.sum_sql(roll_up.rows.format_map(sources))
    return TABLES[name].query
