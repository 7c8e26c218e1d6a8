"""The vault: a random handle and key for each person and document, which erasure destroys."""

import secrets
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Row, Select, delete, func, select

from ledger.core.handles import Links, Mentions
from ledger.core.keys import Key
from ledger.core.sealing import LEDGER
from ledger.store import tables
from ledger.store.database import insert_new

_NAMES_PER_QUERY = 5000
_REMEMBERED_LINKS = 200_000


class Holder(NamedTuple):
    handle: str
    pseudonym: str
    kind: str
    entity: str | None


def keys(connection: Connection, handles: Collection[str] = ()) -> dict[str, bytes]:
    """The ledger's own key, and those of the handles that are not erased."""
    column = tables.vault.c
    return {
        row[0]: row[1]
        for row in _among(connection, select(column.handle, column.key), column.handle, {LEDGER, *handles})
    }


def by_pseudonym(connection: Connection, pseudonyms: Collection[str]) -> list[Holder]:
    return _holders(connection, tables.vault.c.pseudonym, pseudonyms)


def by_handle(connection: Connection, handles: Collection[str]) -> list[Holder]:
    return _holders(connection, tables.vault.c.handle, handles)


def erase(connection: Connection, pseudonyms: Collection[str], at: int) -> None:
    """Destroys the links, and leaves tombstones so that events which come late or again make no new ones."""
    marks = _tombstone_names(connection, pseudonyms)
    for mark, name in marks.items():
        connection.execute(insert_new(connection, tables.tombstones).values(digest=mark, erased_at=at))
        connection.execute(
            delete(tables.vault).where(tables.vault.c.pseudonym == name, tables.vault.c.handle != LEDGER)
        )


def erasures(connection: Connection) -> int:
    """Grows with each erasure, so that what was derived from the vault can be seen to be stale."""
    return connection.scalar(select(func.count()).select_from(tables.tombstones)) or 0


class Linker:
    """Finds or makes the links that events need, and remembers a bounded number of them.

    Call `forget` when a transaction that used it does not commit.
    """

    def __init__(self) -> None:
        self._handles: dict[str, str] = {}
        self._keys: dict[str, bytes] = {}
        self._never_erased: set[str] = set()
        self._erasures = -1

    def forget(self) -> None:
        self._erasures = -1

    def links(self, connection: Connection, mentions: Mentions) -> Links:
        now_erased = erasures(connection)
        if now_erased != self._erasures or len(self._keys) > _REMEMBERED_LINKS:
            self._handles, self._keys, self._never_erased = {}, keys(connection), set()
            self._erasures = now_erased
        unsure = mentions.pseudonyms - self._never_erased
        erased_at = _erased_at(connection, unsure) if self._erasures and unsure else {}
        self._never_erased |= unsure - erased_at.keys()
        gone = erased_at.keys() - mentions.returned(erased_at) if erased_at else set()
        unknown = {name for name in unsure - gone if name not in self._handles}
        self._load(connection, unknown)
        # In one order, so that consumers which meet the same new people cannot deadlock.
        if new := sorted(name for name in unknown if name not in self._handles):
            rows = [_new_link(name, *mentions.describe(name)) for name in new]
            connection.execute(insert_new(connection, tables.vault), rows)
            self._load(connection, new)  # Another consumer may have been first.
        return Links(self._handles, self._keys, erased_at)

    def _load(self, connection: Connection, names: Collection[str]) -> None:
        column = tables.vault.c
        query = select(column.pseudonym, column.handle, column.key)
        for name, handle, key in _among(connection, query, column.pseudonym, names):
            self._handles[name], self._keys[handle] = handle, key


def _new_link(pseudonym: str, kind: str, entity: str | None) -> dict[str, object]:
    handle, key = f"{kind[0]}-{secrets.token_hex(8)}", secrets.token_bytes(32)
    return {"handle": handle, "pseudonym": pseudonym, "kind": kind, "entity": entity, "key": key}


def _erased_at(connection: Connection, pseudonyms: Collection[str]) -> dict[str, int]:
    marks, column = _tombstone_names(connection, pseudonyms), tables.tombstones.c
    query = select(column.digest, func.max(column.erased_at)).group_by(column.digest)
    return {marks[mark]: at for mark, at in _among(connection, query, column.digest, marks)}


def _tombstone_names(connection: Connection, pseudonyms: Collection[str]) -> dict[str, str]:
    key = Key(LEDGER, keys(connection)[LEDGER])
    return {key.digest("tombstone", name).hex(): name for name in pseudonyms}


def _holders(connection: Connection, by: ColumnElement[str], names: Collection[str]) -> list[Holder]:
    query = select(*(tables.vault.c[name] for name in Holder._fields)).where(tables.vault.c.handle != LEDGER)
    return [Holder(*row) for row in _among(connection, query, by, names)]


def _among(
    connection: Connection,
    query: Select[*tuple[Any, ...]],
    column: ColumnElement[str],
    names: Collection[str],
) -> Iterator[Row[*tuple[Any, ...]]]:
    listed = list(names)
    for start in range(0, len(listed), _NAMES_PER_QUERY):
        yield from connection.execute(query.where(column.in_(listed[start : start + _NAMES_PER_QUERY]))).all()
