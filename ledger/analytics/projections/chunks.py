"""Loads the next chunk of log entries into DuckDB, as the table `entries`."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import duckdb
import msgspec
from sqlalchemy import Connection

from cacheledger.core.errors import CheckFailed
from cacheledger.core.proofs.tree import MerkleTree, leaf_hashes
from ledger.analytics.projections import parquet
from ledger.analytics.projections.manifest import ProjectedPosition, ProjectionManifest
from ledger.analytics.projections.private_table import Unsealer
from ledger.analytics.projections.tables import ENTRY_SCHEMA
from ledger.store import logs

CHUNK_BYTES = 24 << 20
"""How much JSON is parsed at once."""

_PARSE_SQL = """CREATE OR REPLACE TEMP TABLE entries AS
    SELECT CASE {log} END AS log, ordinality + CASE {shift} END AS entry,
        unnest(event), unnest(verdict), * EXCLUDE (event, verdict, ordinality)
    FROM read_json($file, format = 'newline_delimited', columns = {columns},
        maximum_object_size = {longest}, hive_partitioning = false) WITH ORDINALITY"""


def load_chunk(
    duck: duckdb.DuckDBPyConnection,
    connection: Connection,
    folder: Path,
    manifest: ProjectionManifest,
    sizes: Mapping[str, int],
    unsealer: Unsealer,
) -> dict[str, ProjectedPosition]:
    """Loads from where the manifest ends, and returns the new positions. `unsealer` gets every leaf.

    Raises CheckFailed if the leaves do not hash to the log's root.
    The leaves go through a scratch file, which DuckDB parses faster and in less memory than parameters.
    """
    path = folder / "chunk.jsonl"
    positions: dict[str, ProjectedPosition] = {}
    longest = 0
    try:
        with path.open("wb") as file:
            for bundle, lines in _unprojected_bundles(connection, manifest, sizes):
                leaves = lines.split(b"\n")
                before = positions.get(bundle.log) or manifest.positions.get(bundle.log)
                tree, _ = (before.tree if before else MerkleTree()).extend(leaf_hashes(leaves))
                if (tree.size, tree.root) != (bundle.first + bundle.entries, bundle.root):
                    raise _damaged_log_error(bundle.log, bundle.first)
                try:
                    unsealer.add(bundle.log, bundle.first, leaves)
                except msgspec.DecodeError:
                    raise _damaged_log_error(bundle.log, bundle.first) from None
                file.writelines((lines, b"\n"))
                positions[bundle.log] = ProjectedPosition(*tree)
                longest = max(longest, len(lines))
                if file.tell() >= CHUNK_BYTES:
                    break
        _parse_chunk(
            duck,
            path,
            longest,
            {log: range(manifest.entries(log), positions[log].entries) for log in positions},
        )
    finally:
        path.unlink(missing_ok=True)
    return positions


def _unprojected_bundles(
    connection: Connection, manifest: ProjectionManifest, sizes: Mapping[str, int]
) -> Iterator[tuple[logs.Bundle, bytes]]:
    for log, size in sizes.items():
        if (reached := manifest.entries(log)) >= size:
            continue
        for bundle in logs.bundles(connection, log, reached, size):
            if bundle.first != reached:
                raise _damaged_log_error(log, reached)
            reached += bundle.entries
            yield bundle, bundle.lines()
        if reached < size:
            raise _damaged_log_error(log, reached)


def _parse_chunk(
    duck: duckdb.DuckDBPyConnection, path: Path, longest: int, spans: Mapping[str, range]
) -> None:
    """The file holds each log's span of entries in turn, so the line number identifies the entry."""
    values = {"file": parquet.escape_path(path)}
    log, shift, lines = "", "", 0
    for number, (name, span) in enumerate((spans or {"": range(0)}).items()):
        within = f"WHEN ordinality <= {lines + len(span)} THEN"
        log += f" {within} $log{number}"
        shift += f" {within} {span.start - lines - 1}"
        values[f"log{number}"] = name
        lines += len(span)
    columns = {name: _sql_type(shape) for name, shape in ENTRY_SCHEMA.items()}
    try:
        duck.execute(_PARSE_SQL.format(log=log, shift=shift, columns=columns, longest=longest + 4096), values)
    except duckdb.InvalidInputException as error:
        raise CheckFailed(
            f"an entry in log {' or '.join(spans)} cannot be read; run `cacheledger verify`"
        ) from error


def _sql_type(shape: Any) -> str:
    if isinstance(shape, dict):
        fields = ", ".join(f'"{name}" {_sql_type(inner)}' for name, inner in shape.items())
        return f"STRUCT({fields})"
    return f"{_sql_type(shape[0])}[]" if isinstance(shape, list) else str(shape)


def _damaged_log_error(log: str, entry: int) -> CheckFailed:
    return CheckFailed(f"log {log}: entries from {entry} are missing or damaged; run `cacheledger verify`")
