"""The `private` table of hits' sealed fields. Only it can identify a person, so erasure rewrites it."""

import json
from collections.abc import Iterable
from pathlib import Path

import duckdb
import msgspec
from sqlalchemy import Connection

from cacheledger.core.entries import Entry
from cacheledger.core.events import Hit
from cacheledger.core.sealing import key_holders, unseal
from ledger.analytics.projections import parquet
from ledger.analytics.projections.manifest import ParquetFile
from ledger.store import vault

PRIVATE = "private"

_MAX_CACHED_KEYS = 100_000
_TEXT = "VARCHAR"
_ROW_SCHEMA = {
    "log": _TEXT,
    "entry": "BIGINT",
    "at_ms": "BIGINT",
    "request": _TEXT,
    "entity": _TEXT,
    "holders": [_TEXT],
    "private": dict.fromkeys(("request_id", "trace_id", "conversation", "turn", "answer", "salt"), _TEXT)
    | {"fingerprints": [_TEXT], "versions": [_TEXT], "header_ids": [_TEXT], "records": "JSON"},
}
_LOAD_SQL = f"""CREATE OR REPLACE TEMP TABLE unsealed AS
    SELECT * REPLACE (coalesce(fingerprints, []) AS fingerprints, coalesce(versions, []) AS versions)
    FROM (SELECT unnest(json_transform(line, '{json.dumps(_ROW_SCHEMA)}'), recursive := true)
        FROM (SELECT unnest(string_split($lines, chr(10))) AS line) WHERE line <> '')"""

_decode = msgspec.json.Decoder(Entry).decode


class _PrivateRow(msgspec.Struct, gc=False):
    log: str
    entry: int
    at_ms: int
    request: str
    entity: str | None
    holders: list[str]
    private: msgspec.Raw | None = None


class Unsealer:
    """Collects hits from leaves and decrypts them in memory only. It caches keys until the next erasure."""

    def __init__(self) -> None:
        self._pending: list[tuple[_PrivateRow, bytes]] = []
        self._keys: dict[str, bytes] = {}
        self._erasures = -1

    def add(self, log: str, first: int, leaves: Iterable[bytes]) -> None:
        for entry, leaf in enumerate(leaves, first):
            if b'"sealed"' in leaf and isinstance(hit := _decode(leaf).event, Hit) and hit.sealed:
                row = _PrivateRow(
                    log, entry, hit.at, hit.request, hit.caller.entity, sorted(key_holders(hit))
                )
                self._pending.append((row, hit.sealed))

    def load(self, duck: duckdb.DuckDBPyConnection, connection: Connection) -> None:
        """Creates the table `unsealed`, with each hit added since the last call whose keys all exist."""
        pending, self._pending = self._pending, []
        erasures = vault.count_tombstones(connection)
        if erasures != self._erasures or len(self._keys) > _MAX_CACHED_KEYS:
            self._keys, self._erasures = {}, erasures
        named = {holder for row, _ in pending for holder in row.holders}
        self._keys |= vault.keys(connection, named.difference(self._keys))
        rows = []
        for row, sealed in pending:
            if plain := unseal(sealed, row.holders, self._keys):
                row.private = msgspec.Raw(plain)
                rows.append(row)
        duck.execute(_LOAD_SQL, {"lines": msgspec.json.Encoder().encode_lines(rows).decode()})


def remove_erased_rows(
    duck: duckdb.DuckDBPyConnection, connection: Connection, folder: Path, file: ParquetFile
) -> ParquetFile:
    """Returns a new file without the rows whose key holder was erased, or the same file if it has none."""
    source = "read_parquet($files, hive_partitioning = false)"
    files = {"files": parquet.checked_paths(folder, [file])}
    named = {
        row[0] for row in duck.execute(f"SELECT DISTINCT unnest(holders) FROM {source}", files).fetchall()
    }
    gone = sorted(named - vault.keys(connection, named).keys())
    if not gone:
        return file
    select = f"FROM {source} WHERE NOT list_has_any(holders, $gone)"
    return parquet.write_file(duck, folder, PRIVATE, select, {**files, "gone": gone})
