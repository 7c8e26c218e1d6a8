"""Dead letters: records that could not be processed, stored encrypted until retried or dropped."""

import secrets
from collections.abc import Collection
from hashlib import sha256
from typing import NamedTuple

from sqlalchemy import Connection, delete, select

from cacheledger.core.sealing import NONCE_BYTES, seal, unseal
from ledger.store import tables, vault
from ledger.store.database import insert_if_absent


class DeadLetter(NamedTuple):
    digest: str
    log: str
    received: int
    reason: str


def digest_of(record: bytes) -> str:
    return sha256(record).hexdigest()[:32]


def add(connection: Connection, letter: DeadLetter, record: bytes | None) -> bool:
    """Returns False if it is already stored. A record lost or damaged in transport has no bytes."""
    sealed = record and seal(record, (), vault.keys(connection), secrets.token_bytes(NONCE_BYTES))
    statement = insert_if_absent(connection, tables.set_aside).values(**letter._asdict(), sealed=sealed)
    return connection.execute(statement.returning(tables.set_aside.c.digest)).first() is not None


def read_all(connection: Connection) -> list[DeadLetter]:
    query = select(*(tables.set_aside.c[name] for name in DeadLetter._fields)).order_by("received", "digest")
    return [DeadLetter(*row) for row in connection.execute(query)]


def read_record(connection: Connection, digest: str) -> bytes | None:
    sealed = connection.scalar(select(tables.set_aside.c.sealed).where(tables.set_aside.c.digest == digest))
    return unseal(sealed, (), vault.keys(connection)) if sealed else None


def remove(connection: Connection, digests: Collection[str]) -> None:
    for digest in digests:
        connection.execute(delete(tables.set_aside).where(tables.set_aside.c.digest == digest))
