"""Brings the projections up to the logs, a bounded chunk at a time."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import duckdb
import pyarrow as pa
from filelock import FileLock, Timeout
from sqlalchemy import Connection

from ledger.core.entries import ADMIN_LOG
from ledger.core.errors import CheckFailed, Unavailable
from ledger.ledger import Ledger
from ledger.projections import parts
from ledger.projections.manifest import Manifest, Position, pinned, publish, sweep
from ledger.projections.private import PRIVATE, unsealed, without_erased
from ledger.projections.tables import ENTRY, SCHEMA, TABLES
from ledger.store import checkpoints, logs, vault

CHUNK_BYTES = 16 << 20
"""Of JSON held at once."""
_MEMORY_MB = 1024

_PARSE = """CREATE OR REPLACE TEMP TABLE entries AS
    SELECT log, entry, unnest(parsed.event), unnest(parsed.verdict), parsed.* EXCLUDE (event, verdict)
    FROM (SELECT log, entry, json_transform(leaf, $shape) AS parsed FROM leaves)"""


class _Chunk(NamedTuple):
    leaves: pa.Table
    """Columns log, entry and leaf."""
    positions: dict[str, Position]


def catch_up(ledger: Ledger, *, wait: bool = True) -> bool:
    """Projects all that the logs held when it was called, and applies erasures. Any process may call it.

    With `wait` off, it returns False at once if another is at work. A crash loses at most one chunk's work.
    """
    try:
        with _building(ledger, wait) as folder:
            with pinned(folder) as manifest:
                pass
            _build(ledger, folder, manifest)
    except Timeout:
        return False
    return True


def rebuild(ledger: Ledger) -> None:
    """Projects the logs from their first entries, trusting no file that is there."""
    with _building(ledger, wait=True) as folder:
        _build(ledger, folder, Manifest())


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


def _build(ledger: Ledger, folder: Path, manifest: Manifest) -> None:
    with ledger.database.reading() as connection:
        sizes = {log: tree.size for log, tree in logs.heads(connection).items() if log != ADMIN_LOG}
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
    with parts.connect(_MEMORY_MB, threads=1) as duck:
        while behind():
            # One snapshot, so that the count of erasures describes the keys that unseal this chunk.
            with ledger.database.reading() as connection:
                erasures = vault.erasures(connection)
                if erasures != manifest.erasures and manifest.parts:
                    manifest.parts[PRIVATE] = [
                        without_erased(duck, connection, folder, part) for part in manifest.parts[PRIVATE]
                    ]
                manifest.erasures = erasures
                _project(duck, connection, folder, manifest, _next_chunk(connection, manifest, sizes))
            for table, files in manifest.parts.items():
                manifest.parts[table] = parts.compacted(duck, folder, table, files)
            publish(folder, manifest, only_current=[PRIVATE] if erasures else [])


def _next_chunk(connection: Connection, manifest: Manifest, sizes: dict[str, int]) -> _Chunk:
    names: list[str] = []
    indexes: list[int] = []
    leaves: list[bytes] = []
    positions, room = {}, CHUNK_BYTES
    for log, size in sizes.items():
        reached = manifest.entries(log)
        if room <= 0 or reached >= size:
            continue
        for bundle in logs.bundles(connection, log, reached, size):
            lines = bundle.lines()
            found = lines.split(b"\n")
            if (bundle.first, bundle.entries) != (reached, len(found)):
                raise _damaged(log, reached)
            names += [log] * len(found)
            indexes += range(reached, reached + len(found))
            leaves += found
            reached += len(found)
            positions[log] = Position(reached, bundle.root)
            if (room := room - len(lines)) <= 0:
                break
        else:
            if reached < size:
                raise _damaged(log, reached)
    schema = pa.schema({"log": pa.string(), "entry": pa.int64(), "leaf": pa.string()})
    return _Chunk(pa.table([names, indexes, leaves], schema=schema), positions)


def _project(
    duck: duckdb.DuckDBPyConnection, connection: Connection, folder: Path, manifest: Manifest, chunk: _Chunk
) -> None:
    duck.register("leaves", chunk.leaves)
    duck.execute(_PARSE, {"shape": json.dumps(ENTRY)})
    hits = duck.execute("SELECT rowid FROM entries WHERE kind = 'hit'").fetchall()
    chosen = chunk.leaves.take(pa.array([row for (row,) in hits], pa.int64()))
    duck.register("unsealed", unsealed(connection, zip(*chosen.to_pydict().values(), strict=True)))
    for name, table in TABLES.items():
        part = parts.write(duck, folder, name, table.select or "FROM unsealed")
        files = manifest.parts.get(name, [])
        # A table with no rows keeps one empty file, which gives readers its columns.
        if part.rows or not files:
            manifest.parts[name] = [*(old for old in files if old.rows), part]
    manifest.positions |= chunk.positions


def _damaged(log: str, entry: int) -> CheckFailed:
    return CheckFailed(f"log {log}: entries from {entry} are missing or damaged; run `cacheledger verify`")
