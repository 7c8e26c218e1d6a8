"""Writes Parquet files through DuckDB, and merges the small ones."""

import secrets
from collections.abc import Mapping, Sequence
from glob import escape
from pathlib import Path

import duckdb

from cacheledger.files import fsync_path
from ledger.analytics.projections.checksums import check_files, file_checksum
from ledger.analytics.projections.manifest import ParquetFile
from ledger.analytics.projections.rollups import ROLL_UPS

MAX_FILE_ROWS = 1_000_000
"""Bounds how long one merge can hold up the consumer."""
_MERGE_RATIO = 7
_DEFAULT_LAYOUT = "ROW_GROUP_SIZE 61440"
# Look-ups of external ids use bloom filters, which DuckDB writes only for dictionary-encoded columns.
# Reading one row decodes its row group's dictionaries, so the row groups are small.
_LAYOUTS = {"private": "ROW_GROUP_SIZE 16384, DICTIONARY_SIZE_LIMIT 20000"}
_empty_file_contents: dict[str, bytes] = {}


def connect(memory_mb: int, threads: int | None = None) -> duckdb.DuckDBPyConnection:
    """Opens an in-memory DuckDB that downloads nothing, and never spills unsealed values to disk."""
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
    """Writes the query's rows to a new file, and syncs it unless it is empty and not needed."""
    path = _new_path(folder, table)
    options = f"""FORMAT parquet, PARQUET_VERSION v2, {_LAYOUTS.get(table, _DEFAULT_LAYOUT)},
        COMPRESSION zstd, COMPRESSION_LEVEL 1, RETURN_STATS"""
    copied = duck.execute(f"COPY ({select}) TO $path ({options})", {"path": str(path), **(parameters or {})})
    [(_, rows, _, _, columns, *_)] = copied.fetchall()
    times = columns['"at_ms"']
    if rows or needed_if_empty:
        fsync_path(path)
    first_ms, last_ms = int(times.get("min", 0)), int(times.get("max", 0))
    return ParquetFile(path.name, rows, file_checksum(path), first_ms, last_ms)


def write_empty_file(duck: duckdb.DuckDBPyConnection, folder: Path, table: str, select: str) -> ParquetFile:
    """Writes a file with the query's columns and no rows. Only the first call for a table runs DuckDB."""
    if table not in _empty_file_contents:
        file = write_file(duck, folder, table, f"FROM ({select}) LIMIT 0")
        _empty_file_contents[table] = (folder / file.file).read_bytes()
        return file
    path = _new_path(folder, table)
    path.write_bytes(_empty_file_contents[table])
    fsync_path(path)
    return ParquetFile(path.name, 0, file_checksum(path))


def _new_path(folder: Path, table: str) -> Path:
    return folder / f"{table}-{secrets.token_hex(8)}.parquet"


def escape_path(path: Path) -> str:
    """Escapes a path for DuckDB, which reads it as a glob pattern."""
    return escape(str(path))


def checked_paths(folder: Path, files: Sequence[ParquetFile], *, trust_recent: bool = False) -> list[str]:
    """Returns the paths for DuckDB to read, or raises DamagedProjection."""
    check_files(folder, files, trust_recent=trust_recent)
    return [escape_path(folder / each.file) for each in files]


def compact_files(
    duck: duckdb.DuckDBPyConnection, folder: Path, table: str, files: list[ParquetFile]
) -> list[ParquetFile]:
    """Merges the newest files into an older one once they have outgrown it, and returns the table's files.

    Both the number of files and the number of times that a row is rewritten are logarithmic in its size.
    """
    start, newer_rows = None, 0
    for index in reversed(range(len(files))):
        if newer_rows + files[index].rows > MAX_FILE_ROWS:
            break
        if len(files) - index > _MERGE_RATIO and files[index].rows * _MERGE_RATIO <= newer_rows:
            start = index
        newer_rows += files[index].rows
    if start is None:
        return files
    select = "FROM read_parquet($files, hive_partitioning = false)"
    if table in ROLL_UPS:
        select = ROLL_UPS[table].sum_sql(select)
    return [
        *files[:start],
        write_file(duck, folder, table, select, {"files": checked_paths(folder, files[start:])}),
    ]
