"""The `private` table: what hits keep sealed. It alone can identify someone, so erasure rewrites it."""

from collections.abc import Iterable
from pathlib import Path

import duckdb
import msgspec
import pyarrow as pa
from sqlalchemy import Connection

from ledger.core.entries import Entry
from ledger.core.events import Hit
from ledger.core.sealing import holders_of, open_private
from ledger.projections import parts
from ledger.projections.manifest import Part
from ledger.store import vault

PRIVATE = "private"

_TEXTS = pa.list_(pa.string())
_FIELDS = {
    **dict.fromkeys(("request_id", "trace_id", "conversation", "turn", "answer"), pa.string()),
    "fingerprints": _TEXTS,
    "versions": _TEXTS,
}
_COLUMNS = {
    "log": pa.string(),
    "entry": pa.int64(),
    "at_ms": pa.int64(),
    "request": pa.string(),
    "entity": pa.string(),
    "holders": _TEXTS,
    **_FIELDS,
}
_decode = msgspec.json.Decoder(Entry).decode


def unsealed(connection: Connection, leaves: Iterable[tuple[str, int, str]]) -> pa.Table:
    """A row for each hit, given as log, index and leaf, whose holders all still have a key."""
    hits = [
        (log, entry, hit, holders_of(hit))
        for log, entry, leaf in leaves
        if isinstance(hit := _decode(leaf).event, Hit) and hit.sealed
    ]
    keys = vault.keys(connection, {holder for *_, holders in hits for holder in holders})
    rows = [
        (
            log,
            entry,
            hit.at,
            hit.request,
            hit.caller.entity,
            sorted(holders),
            *map(private.__getattribute__, _FIELDS),
        )
        for log, entry, hit, holders in hits
        if (private := open_private(hit, keys))
    ]
    columns = list(zip(*rows, strict=True)) or [()] * len(_COLUMNS)
    return pa.table(dict(zip(_COLUMNS, columns, strict=True)), pa.schema(_COLUMNS))


def without_erased(duck: duckdb.DuckDBPyConnection, connection: Connection, folder: Path, part: Part) -> Part:
    """The part itself, or a new one without the rows that name a holder whose key is gone."""
    source = "read_parquet($files, hive_partitioning = false)"
    files = {"files": parts.paths(folder, [part])}
    named = {
        row[0] for row in duck.execute(f"SELECT DISTINCT unnest(holders) FROM {source}", files).fetchall()
    }
    gone = sorted(named - vault.keys(connection, named).keys())
    if not gone:
        return part
    select = f"FROM {source} WHERE NOT list_has_any(holders, $gone)"
    return parts.write(duck, folder, PRIVATE, select, {**files, "gone": gone})
