"""Writes Parquet files through DuckDB, and merges the small ones."""

import secrets
from collections.abc import Mapping, Sequence
from glob import escape
from pathlib import Path

import duckdb

from cacheledger.files import fsync_path
from ledger.analytics.projections.manifest import ParquetFile
from ledger.analytics.projections.rollups import ROLL_UPS

MAX_FILE_ROWS = 1_000_000
"""Bounds how long one merge can hold up the consumer."""
_MERGE_RATIO = 7
_DEFAULT_LAYOUT = "ROW_GROUP_SIZE 61440"
# Outside ids are sought through bloom filters, which DuckDB gives only to columns with a dictionary.
# Reading one row unpacks its group's dictionaries, so the groups are small.
_LAYOUTS = {"private": "ROW_GROUP_SIZE 16384, DICTIONARY_SIZE_LIMIT 20000"}


def connect(memory_mb: int, threads: int | None = None) -> duckdb.DuckDBPyConnection:
    """An in-memory DuckDB that downloads nothing, and never spills unsealed values to disk."""
    settings: dict[str, str | bool | int | float | list[str]] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "python_enable_replacements": False,
        "enable_external_file_cache": False,
        "memory_limit": f"{memory_mb}MB",
        "temp_directory": "",
    }
    connection = duckdb.connect(config=settings | ({"threads": threads} if threads else {}))
    connection.execute("SET enable_progress_bar = false")
    return connection


def write_file(
    duck: duckdb.DuckDBPyConnection,
    folder: Path,
    table: str,
    select: str,
    parameters: Mapping[str, object] | None = None,
    *,
    needed_if_empty: bool = True,
) -> ParquetFile:
    """A new, durable file of the query's rows."""
    path = folder / f"{table}-{secrets.token_hex(8)}.parquet"
    options = f"""FORMAT parquet, PARQUET_VERSION v2, {_LAYOUTS.get(table, _DEFAULT_LAYOUT)},
        COMPRESSION zstd, COMPRESSION_LEVEL 1, RETURN_STATS"""
    copied = duck.execute(f"COPY ({select}) TO $path ({options})", {"path": str(path), **(parameters or {})})
    [(_, rows, _, _, columns, *_)] = copied.fetchall()
    times = columns['"at_ms"']
    if rows or needed_if_empty:
        fsync_path(path)
    return ParquetFile(
        path.name, rows, path.stat().st_size, int(times.get("min", 0)), int(times.get("max", 0))
    )


def escape_path(path: Path) -> str:
    """A path as DuckDB must be given it."""
    return escape(str(path))


def escaped_paths(folder: Path, parts: Sequence[ParquetFile]) -> list[str]:
    return [escape_path(folder / part.file) for part in parts]


def compact_files(
    duck: duckdb.DuckDBPyConnection, folder: Path, table: str, parts: list[ParquetFile]
) -> list[ParquetFile]:
    """Merges the newest parts into an older one that they have outgrown.

    A row is thus rewritten, and the files number, in the logarithm of the table's size.
    """
    start, newer_rows = None, 0
    for place in reversed(range(len(parts))):
        if newer_rows + parts[place].rows > MAX_FILE_ROWS:
            break
        if len(parts) - place > _MERGE_RATIO and parts[place].rows * _MERGE_RATIO <= newer_rows:
            start = place
        newer_rows += parts[place].rows
    if start is None:
        return parts
    select = "FROM read_parquet($files, hive_partitioning = false)"
    if table in ROLL_UPS:
        select = ROLL_UPS[table].sum_sql(select)
    return [
        *parts[:start],
        write_file(duck, folder, table, select, {"files": escaped_paths(folder, parts[start:])}),
    ]
