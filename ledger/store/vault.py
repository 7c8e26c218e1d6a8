"""The vault: a random handle and key for each person and document, which erasure destroys."""

import secrets
from collections import ChainMap
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Row, Select, delete, func, insert, select

from cacheledger.core.events import Event
from cacheledger.core.handles import PseudonymInfo, find_pseudonyms, is_covered_by_erasure, replace_pseudonyms
from cacheledger.core.keys import Key
from cacheledger.core.sealing import ERASED_HANDLE, LEDGER_HOLDER
from ledger.store import logs, tables
from ledger.store.database import insert_if_absent

_NAMES_PER_QUERY = 5000
_MAX_CACHED_LINKS = 200_000


class VaultLink(NamedTuple):
    handle: str
    pseudonym: str
    kind: str
    entity: str | None


def keys(connection: Connection, handles: Collection[str] = ()) -> dict[str, bytes]:
    """The ledger's own key, and those of the handles that are not erased."""
    column = tables.vault.c
    return {
        row[0]: row[1]
        for row in _select_in(
            connection, select(column.handle, column.key), column.handle, {LEDGER_HOLDER, *handles}
        )
    }


def by_pseudonym(connection: Connection, pseudonyms: Collection[str]) -> list[VaultLink]:
    return _read_links(connection, tables.vault.c.pseudonym, pseudonyms)


def by_handle(connection: Connection, handles: Collection[str]) -> list[VaultLink]:
    return _read_links(connection, tables.vault.c.handle, handles)


def pseudonym_key_names(connection: Connection) -> set[str]:
    """The names of the pseudonym keys that the links were made with."""
    column = tables.vault.c
    query = select(column.pseudonym).where(column.handle != LEDGER_HOLDER)
    names = connection.scalars(query.execution_options(yield_per=_NAMES_PER_QUERY))
    return {name.partition(":")[0] for name in names if ":" in name}


def link(connection: Connection, wanted: Mapping[str, PseudonymInfo]) -> dict[str, str]:
    """The handle of each pseudonym. A pseudonym that has none gets a new link."""
    rows = [_new_link(name, wanted[name]) for name in sorted(wanted)]
    connection.execute(insert_if_absent(connection, tables.vault), rows)
    return {each.pseudonym: each.handle for each in by_pseudonym(connection, wanted)}


def erase(connection: Connection, pseudonyms: Collection[str], at: int) -> None:
    """Destroys the links, and leaves tombstones so that late or replayed events cannot recreate them."""
    logs.lock_all(connection)  # So no consumer is between checking for a tombstone and making a link.
    for digest in _pseudonyms_by_tombstone(connection, pseudonyms):
        connection.execute(
            insert_if_absent(connection, tables.tombstones).values(digest=digest, erased_at=at)
        )
    unlink(connection, pseudonyms)


def tombstones(connection: Connection) -> frozenset[tuple[str, int]]:
    return frozenset((digest, at) for digest, at in connection.execute(select(tables.tombstones)))


def restore_tombstones(connection: Connection, missing: Collection[tuple[str, int]]) -> list[VaultLink]:
    """Adds tombstones that a backup lacks, with their original times. Returns the links to `unlink`."""
    if not missing:
        return []
    connection.execute(
        insert(tables.tombstones), [{"digest": digest, "erased_at": at} for digest, at in missing]
    )
    digests, names = {digest for digest, _ in missing}, []
    query = select(tables.vault.c.pseudonym).execution_options(yield_per=_NAMES_PER_QUERY)
    for chunk in connection.scalars(query).partitions():
        names += [
            name for digest, name in _pseudonyms_by_tombstone(connection, chunk).items() if digest in digests
        ]
    return by_pseudonym(connection, names)


def unlink(connection: Connection, pseudonyms: Collection[str]) -> None:
    for name in pseudonyms:
        connection.execute(
            delete(tables.vault).where(
                tables.vault.c.pseudonym == name, tables.vault.c.handle != LEDGER_HOLDER
            )
        )


def count_tombstones(connection: Connection) -> int:
    """The count grows with each erasure, which shows that data derived from the vault is stale."""
    return connection.scalar(select(func.count()).select_from(tables.tombstones)) or 0


class Pseudonymizer:
    """Replaces the pseudonyms in events with vault handles. It creates links, and caches a bounded number.

    Call `clear_cache` if a transaction that used it does not commit.
    """

    def __init__(self) -> None:
        self._handles: dict[str, str] = {}  # Only of pseudonyms that have no tombstone.
        self._keys: dict[str, bytes] = {}
        self._tombstone_count = -1

    def clear_cache(self) -> None:
        self._tombstone_count = -1

    def pseudonymize(self, connection: Connection, events: Sequence[Event]) -> None:
        tombstone_count = count_tombstones(connection)
        if tombstone_count != self._tombstone_count or len(self._keys) > _MAX_CACHED_LINKS:
            self._handles, self._keys, self._tombstone_count = {}, keys(connection), tombstone_count
        waiting = replace_pseudonyms(events, self._handles, self._keys, secrets.token_bytes)
        unknown = find_pseudonyms(waiting, self._handles)
        erasures = erased_at(connection, unknown) if tombstone_count else {}
        self._handles |= self._link(
            connection, {name: unknown[name] for name in unknown.keys() - erasures.keys()}
        )
        for event in replace_pseudonyms(waiting, self._handles, self._keys, secrets.token_bytes):
            mentioned = find_pseudonyms([event])
            gone = {
                name: ERASED_HANDLE
                for name in mentioned
                if name in erasures and is_covered_by_erasure(event, erasures[name])
            }
            # Someone who returns with new data after an erasure gets a new handle.
            returned = self._link(
                connection,
                {name: mentioned[name] for name in (mentioned.keys() & erasures.keys()) - gone.keys()},
            )
            replace_pseudonyms(
                [event], ChainMap(gone, returned, self._handles), self._keys, secrets.token_bytes
            )

    def _link(self, connection: Connection, wanted: Mapping[str, PseudonymInfo]) -> dict[str, str]:
        handles = self._load(connection, wanted)
        # Sorted, so that consumers which meet the same new people cannot deadlock.
        if new := sorted(wanted.keys() - handles.keys()):
            connection.execute(
                insert_if_absent(connection, tables.vault), [_new_link(name, wanted[name]) for name in new]
            )
            handles |= self._load(connection, new)  # Another consumer may have been first.
        return handles

    def _load(self, connection: Connection, names: Collection[str]) -> dict[str, str]:
        column, handles = tables.vault.c, {}
        query = select(column.pseudonym, column.handle, column.key)
        for name, handle, key in _select_in(connection, query, column.pseudonym, names):
            handles[name], self._keys[handle] = handle, key
        return handles


def _new_link(pseudonym: str, mention: PseudonymInfo) -> dict[str, object]:
    handle, key = f"{mention.kind[0]}-{secrets.token_hex(8)}", secrets.token_bytes(32)
    entity = mention.entity and mention.entity.replace("\0", "\ufffd")  # PostgreSQL's text cannot hold it.
    return {"handle": handle, "pseudonym": pseudonym, "key": key, "kind": mention.kind, "entity": entity}


def erased_at(connection: Connection, pseudonyms: Collection[str]) -> dict[str, int]:
    """When each of these was last erased, if ever."""
    by_digest, column = _pseudonyms_by_tombstone(connection, pseudonyms), tables.tombstones.c
    query = select(column.digest, func.max(column.erased_at)).group_by(column.digest)
    return {by_digest[digest]: at for digest, at in _select_in(connection, query, column.digest, by_digest)}


def _pseudonyms_by_tombstone(connection: Connection, pseudonyms: Collection[str]) -> dict[str, str]:
    key = Key(LEDGER_HOLDER, keys(connection)[LEDGER_HOLDER])
    return {key.digest("tombstone", name).hex(): name for name in pseudonyms}


def _read_links(connection: Connection, by: ColumnElement[str], names: Collection[str]) -> list[VaultLink]:
    query = select(*(tables.vault.c[name] for name in VaultLink._fields)).where(
        tables.vault.c.handle != LEDGER_HOLDER
    )
    return [VaultLink(*row) for row in _select_in(connection, query, by, names)]


def _select_in(
    connection: Connection,
    query: Select[*tuple[Any, ...]],
    column: ColumnElement[str],
    names: Collection[str],
) -> Iterator[Row[*tuple[Any, ...]]]:
    listed = list(names)
    for start in range(0, len(listed), _NAMES_PER_QUERY):
        yield from connection.execute(query.where(column.in_(listed[start : start + _NAMES_PER_QUERY]))).all()
