"""The controls in force. The log says what they are, and a deletable table holds their pseudonyms."""

import msgspec
from sqlalchemy import Connection, Table, func, select

from ledger.backups.model import Restored
from ledger.controls.model import PurgeClosed, PurgeOrdered, SwitchedOff, SwitchedOn
from ledger.core.controls import Controls, PolicyText, Purge, Switch, Target
from ledger.core.entries import ActT, PolicyApplied
from ledger.store import acts, tables
from ledger.store.acts import Recorded
from ledger.store.checkpoints import ledger_name

_CHANGES = (PolicyApplied, SwitchedOff, SwitchedOn, PurgeOrdered, PurgeClosed, Restored)
_LAST_CHANGES = select(
    *(
        select(func.max(tables.acts.c.entry))
        .where(tables.acts.c.kind == kind.__struct_config__.tag)
        .scalar_subquery()
        for kind in _CHANGES
    )
)


def version(connection: Connection) -> int:
    """One more than the index of the last act that changed them. So version v holds every act below v."""
    return max(
        (entry + 1 for entry in connection.execute(_LAST_CHANGES).one() if entry is not None), default=0
    )


def switches(connection: Connection) -> list[Recorded[SwitchedOff]]:
    """Those still off, oldest first."""
    return _open(connection, tables.switch_targets, SwitchedOff)


def purges(connection: Connection) -> list[Recorded[PurgeOrdered]]:
    """Those still open, oldest first."""
    return _open(connection, tables.purge_targets, PurgeOrdered)


def _open(connection: Connection, table: Table, kind: type[ActT]) -> list[Recorded[ActT]]:
    return acts.read(connection, kind, among=select(table.c.entry))


def targets(connection: Connection) -> dict[int, Target]:
    """By id, for every switch that is off and every purge that is open."""
    return {
        entry: msgspec.json.decode(target, type=Target)
        for table in (tables.switch_targets, tables.purge_targets)
        for entry, target in connection.execute(select(table))
    }


def controls(connection: Connection, now: int) -> Controls:
    aimed = targets(connection)
    applied = [each.act for each in acts.read(connection, PolicyApplied)]
    in_force = max((each.version for each in applied if each.effective <= now), default=0)
    return Controls(
        ledger_name(connection),
        version(connection),
        now,
        tuple(PolicyText(each.version, each.text) for each in applied if each.version >= in_force),
        tuple(
            Switch(entry, aimed[entry], "exposure_limit" if is_limit(act) else "kill_switch")
            for entry, _, _, act in switches(connection)
        ),
        tuple(Purge(entry, aimed[entry], act.flush) for entry, _, _, act in purges(connection)),
    )


def is_limit(act: SwitchedOff | PurgeOrdered) -> bool:
    return act.trip is not None and act.trip.cause == "exposure_limit"
