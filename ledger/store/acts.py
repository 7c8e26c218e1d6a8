"""The admin log: policies, rates, controls, cases and closes, one act an entry."""

from typing import Any, Generic, NamedTuple

import msgspec
from sqlalchemy import Connection, func, insert, select

from ledger.core.entries import ADMIN_LOG, ENTRY_FORMAT, Act, ActT, AdminEntry, PolicyApplied
from ledger.core.policy.model import PolicyHistory, PolicyVersion
from ledger.core.policy.parsing import parse_policy
from ledger.store import logs, tables


class Recorded(NamedTuple, Generic[ActT]):
    entry: int
    at: int
    author: str
    act: ActT


def lock(connection: Connection) -> None:
    """Call this first where an act depends on earlier ones, so that none slips in between."""
    logs.lock(connection, ADMIN_LOG)


def record(connection: Connection, act: Act, author: str, at: int) -> int:
    """Appends the act, and returns its entry's index."""
    tree = logs.lock(connection, ADMIN_LOG)
    logs.append(connection, ADMIN_LOG, tree, [msgspec.json.encode(AdminEntry(ENTRY_FORMAT, at, author, act))])
    connection.execute(insert(tables.acts).values(kind=_kind(type(act)), entry=tree.size))
    return tree.size


def read(connection: Connection, kind: type[ActT], start: int = 0) -> list[Recorded[ActT]]:
    """The acts of one kind from entry `start` on, oldest first."""
    index, bundles = tables.acts.c, tables.bundles
    query = (
        select(bundles)
        .join(tables.acts, (bundles.c.log == ADMIN_LOG) & (bundles.c.first == index.entry))
        .where(index.kind == _kind(kind), index.entry >= start)
        .order_by(index.entry)
    )
    shape: Any = AdminEntry
    found = []
    for bundle in (logs.Bundle(*row) for row in connection.execute(query)):
        entry = msgspec.json.decode(bundle.lines(), type=shape[kind])
        found.append(Recorded(bundle.first, entry.received, entry.author, entry.event))
    return found


def count(connection: Connection, kind: type[Act]) -> int:
    return connection.scalar(select(func.count()).where(tables.acts.c.kind == _kind(kind))) or 0


def policies(connection: Connection) -> PolicyHistory:
    return PolicyHistory(
        PolicyVersion(each.act.version, each.act.effective, parse_policy(each.act.text)[0])
        for each in read(connection, PolicyApplied)
    )


def _kind(kind: type[Act]) -> str:
    return str(kind.__struct_config__.tag)
