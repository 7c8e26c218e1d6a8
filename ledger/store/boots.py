"""The fold's state: each boot's progress and the digests of its batches, across all logs."""

from collections.abc import Iterable

import msgspec
from sqlalchemy import Connection, insert, select, update

from cacheledger.core.batches import Batch
from cacheledger.core.boots import Boot
from ledger.store import tables
from ledger.store.database import insert_if_absent

_decoder = msgspec.json.Decoder(Boot)


def read_all(connection: Connection) -> list[Boot]:
    """Oldest first. Two can share a first time, as a restarted tracker repeats an old acknowledgement."""
    boots = map(_decoder.decode, connection.scalars(select(tables.boots.c.state)))
    return sorted(boots, key=lambda boot: (boot.alive_at, boot.last_at, boot.boot))


def read(connection: Connection, boot: str) -> Boot | None:
    state = connection.scalar(select(tables.boots.c.state).where(tables.boots.c.boot == boot))
    return _decoder.decode(state) if state else None


def lock(connection: Connection, batches: Iterable[Batch]) -> dict[str, Boot]:
    """Locks and returns these batches' boots. Another consumer may have the same boot on its partition."""
    first = {batch.boot: batch for batch in reversed(list(batches))}
    if not first:
        return {}
    rows = [{"boot": boot, "state": msgspec.json.encode(Boot.before(first[boot]))} for boot in sorted(first)]
    connection.execute(insert_if_absent(connection, tables.boots), rows)
    column = tables.boots.c
    query = select(column.state).where(column.boot.in_(first)).order_by(column.boot).with_for_update()
    return {boot.boot: boot for boot in map(_decoder.decode, connection.scalars(query))}


def save(connection: Connection, boots: Iterable[Boot], digests: dict[tuple[str, int], str]) -> None:
    """Stores locked boots, and the digests of their new batches by boot and first sequence."""
    for boot in boots:
        connection.execute(
            update(tables.boots)
            .where(tables.boots.c.boot == boot.boot)
            .values(state=msgspec.json.encode(boot))
        )
    if digests:
        rows = [{"boot": boot, "first": first, "digest": digest} for (boot, first), digest in digests.items()]
        connection.execute(insert(tables.batches), rows)


def digest(connection: Connection, boot: str, first: int) -> str | None:
    """The digest of the stored batch that starts at this sequence number, if there is one."""
    column = tables.batches.c
    found: str | None = connection.scalar(
        select(column.digest).where(column.boot == boot, column.first == first)
    )
    return found
