"""The roll-ups of expired entries. They cannot be derived again, so each expiry saves its own in the archive.

The file is a ZIP of Parquet files, named `TABLE/N.parquet`: the sums, providers' aggregates, engines' starts
and notices, and the state from which later entries are matched. None names a person or document.
"""

import io
import secrets
from collections.abc import Collection, Iterator, Mapping, Sequence
from hashlib import sha256
from pathlib import Path
from zipfile import ZipFile

from msgspec.structs import replace

from cacheledger.core.errors import CheckFailed
from cacheledger.core.times import END_OF_TIME_MS
from ledger.analytics.projections import parquet
from ledger.analytics.projections.files import FOLDER, Draft
from ledger.analytics.projections.merging import by_table, merge_all
from ledger.analytics.projections.rollups.builder import (
    MERGE_QUERIES,
    merge_sums,
    next_batch_end,
    write_state,
    write_sums,
)
from ledger.analytics.projections.rollups.changes import EXPIRED_TABLES, STATE_TABLES, Changes
from ledger.analytics.projections.rollups.definitions import ROLL_UPS, table_name
from ledger.analytics.projections.rollups.matching import MATCHED, RETRIES
from ledger.analytics.projections.snapshot import ParquetFile, RollUpFiles
from ledger.analytics.projections.sources import Positions, Sources
from ledger.store import admin_log
from ledger.store.expiries import EntriesExpired

_KEPT_TABLES = ("starts", "notices", "aggregates")
_ADDED_KEYS = {
    **{table_name("misses", grain): ("project", "boot") for grain in ROLL_UPS["misses"].grains},
    **{table_name("findings", grain): ("sensitivity",) for grain in ROLL_UPS["findings"].grains},
    **dict.fromkeys(("counted_findings", "open_repeats"), ("sensitivity",)),
}
"""Text keys that the files of an earlier release lack. They are read as not known."""


def pack(draft: Draft, sizes: Positions, before: int) -> bytes:
    """Rolls up the entries from the last expiry to `sizes` by themselves. The draft is never committed."""
    base = draft.base
    start = dict(base.expiry.sizes)
    projected = Sources(draft.files, base.files)
    files = [
        file
        for table in _KEPT_TABLES
        for file in draft.write(table, f"FROM {projected.events(table, start, sizes)}")
    ]
    for grain in ROLL_UPS["retries"].grains:  # These are counted by time, and not by entry.
        if stored := projected.stored(table := table_name("retries", grain)):
            files += draft.write(
                table, f"FROM {stored} WHERE at_ms >= {base.expiry.before} AND at_ms < {before}"
            )
    state = list(_unpack(draft, base.expiry, STATE_TABLES))
    while (end := next_batch_end(start, sizes)) != start:
        changes = Changes(draft.duck, _with_state(draft, state), start, end)
        files = merge_sums(draft, [*files, *write_sums(draft, changes, skip=RETRIES)])
        state, start = write_state(draft, changes, held_ms=END_OF_TIME_MS), end
    content = io.BytesIO()
    with ZipFile(content, "w") as archive:
        for number, file in enumerate([*_merged(draft, files), *state]):
            archive.write(draft.files.root / file.name, f"{file.table}/{number}.parquet")
    draft.discard()
    return content.getvalue()


def initial_roll_ups(draft: Draft) -> RollUpFiles:
    """The roll-ups of the expired entries alone."""
    expiry, files = draft.base.expiry, list[ParquetFile]()
    for each in _expiries(draft):
        files = merge_sums(draft, [*files, *_unpack(draft, each, [*MERGE_QUERIES, *_KEPT_TABLES])])
    files += [*_unpack(draft, expiry, STATE_TABLES), *_unpack(draft, expiry, EXPIRED_TABLES, EXPIRED_TABLES)]
    return RollUpFiles(files=tuple(files), positions=dict(expiry.sizes), expired=dict(expiry.sizes))


def after_expiry(draft: Draft) -> RollUpFiles:
    """The sums stay. The rows for single instants go, and the kept tables' rows come."""
    before, expiry = draft.base.roll_ups, draft.base.expiry
    if any(before.positions.get(log, 0) < size for log, size in expiry.sizes.items()):
        return initial_roll_ups(draft)
    files = list(_unpack(draft, expiry, EXPIRED_TABLES, EXPIRED_TABLES))
    for file in (each for each in before.files if each.table not in EXPIRED_TABLES.values()):
        if file.table not in MATCHED or file.first_ms >= expiry.before:
            files.append(file)
        elif file.last_ms >= expiry.before:
            files += draft.rewrite([file], f"FROM {{}} WHERE at_ms >= {expiry.before}")
    for each in _expiries(draft):
        if any(size > before.expired.get(log, 0) for log, size in each.sizes.items()):
            files += _unpack(draft, each, _KEPT_TABLES)
    return replace(before, files=tuple(merge_sums(draft, files)), expired=dict(expiry.sizes))


def _with_state(draft: Draft, state: Sequence[ParquetFile]) -> Sources:
    listed = by_table(state)
    return Sources(
        draft.files, lambda table: listed.get(table, []) if table in STATE_TABLES else draft.base.files(table)
    )


def _expiries(draft: Draft) -> list[EntriesExpired]:
    with draft.files.ledger.database.reading() as connection:
        return [each.act for each in admin_log.read(connection, EntriesExpired)]


def _merged(draft: Draft, files: Sequence[ParquetFile]) -> Iterator[ParquetFile]:
    for table, of_table in by_table(files).items():
        yield from merge_all(draft, of_table, MERGE_QUERIES.get(table, "FROM {}"))


def _unpack(
    draft: Draft, expiry: EntriesExpired, tables: Collection[str], renamed: Mapping[str, str] | None = None
) -> Iterator[ParquetFile]:
    if expiry.roll_ups is None:
        return
    storage = draft.files.ledger.storage
    try:
        content = storage.read(expiry.roll_ups.name)
    except FileNotFoundError:
        content = b""
    if sha256(content).hexdigest() != expiry.roll_ups.sha256:
        raise CheckFailed(
            f"{storage.location}/{expiry.roll_ups.name} is missing or damaged, and holds the only totals of "
            "expired entries; copy it back from a backup of the storage, or restore the ledger"
        )
    path = draft.files.root / FOLDER / f"retained-{secrets.token_hex(8)}.parquet"
    try:
        with ZipFile(io.BytesIO(content)) as archive:
            for member in archive.namelist():
                if (table := member.partition("/")[0]) in tables:
                    path.write_bytes(archive.read(member))
                    yield from draft.write(renamed[table] if renamed else table, _rows_sql(table, path))
    finally:
        path.unlink(missing_ok=True)


def _rows_sql(table: str, path: Path) -> str:
    rows = f"FROM {parquet.read_sql([path])}"
    if added := ", ".join(f"NULL::VARCHAR AS {key}" for key in _ADDED_KEYS.get(table, ())):
        rows = f"FROM ({rows} UNION ALL BY NAME SELECT {added} WHERE false)"
    # The state is joined to new rows by position, and an added key comes before the measure.
    return f"SELECT * EXCLUDE (tokens), tokens FROM ({rows})" if table == "open_repeats" else rows
