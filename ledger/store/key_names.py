"""The names and check values of the ledger's keys, by which any host can tell that it lacks one."""

from collections.abc import Sequence

from sqlalchemy import Connection, select

from ledger.store import tables
from ledger.store.database import insert_if_absent


def read(connection: Connection) -> dict[str, tuple[str, ...]]:
    """Each purpose's names, the newest last."""
    column, names = tables.key_names.c, dict[str, tuple[str, ...]]()
    for purpose, name in connection.execute(select(column.purpose, column.name).order_by(column.number)):
        names[purpose] = (*names.get(purpose, ()), name)
    return names


def add(connection: Connection, purpose: str, names: Sequence[str]) -> None:
    """Records these as the newest, in their order."""
    first = len(read(connection).get(purpose, ()))
    rows = [{"purpose": purpose, "name": name, "number": number} for number, name in enumerate(names, first)]
    connection.execute(insert_if_absent(connection, tables.key_names), rows)
