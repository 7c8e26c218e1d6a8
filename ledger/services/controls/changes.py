"""Adds and ends switches and purges inside an admin transaction. The calling service checks the rights."""

import msgspec
from sqlalchemy import Connection, Table, delete, func, insert, select

from cacheledger.core.controls import MAX_CONTROLS, ControlTarget
from cacheledger.core.errors import BadInput, NotFound
from ledger.services.controls.actions import (
    PurgeClosed,
    PurgeRequested,
    ReusePaused,
    ReuseResumed,
    RuleTrigger,
    TargetedAction,
)
from ledger.services.controls.active import active_switches, active_targets
from ledger.services.controls.reasons import record_with_reason
from ledger.services.controls.size import require_room_for_target
from ledger.services.controls.targets import to_logged_target
from ledger.services.transaction import AdminTransaction
from ledger.store import admin_log, tables, vault
from ledger.store.admin_log import RecordedAction

_MAX_ENTRY = 2**40
"""No log is this long, and a much larger id would overflow the database's integers."""


def add_switch(
    transaction: AdminTransaction, target: ControlTarget, reason: str, trigger: RuleTrigger | None = None
) -> int:
    """Returns the switch's id. An operator who repeats an active switch gets its id, and no new switch."""
    connection = transaction.connection
    if trigger is None:
        targets = active_targets(connection)
        for switch in active_switches(connection):
            if targets[switch.entry] == target and switch.act.trip is None:
                return switch.entry
    require_room_for_target(connection, tables.switch_targets, target)
    action = ReusePaused(aim=to_logged_target(connection, target), trip=trigger)
    return _add(transaction, tables.switch_targets, "switches", action, target, reason)


def end_switch(transaction: AdminTransaction, switch: RecordedAction[ReusePaused], reason: str) -> int:
    """Ends an active switch, and returns the index of the action that ended it."""
    action = ReuseResumed(aim=switch.act.aim, switch=switch.entry)
    return _end(transaction, tables.switch_targets, switch.entry, action, reason)


def add_purge(
    transaction: AdminTransaction,
    target: ControlTarget,
    reason: str,
    trigger: RuleTrigger | None = None,
    *,
    flush: bool = False,
    required: bool = False,
) -> int:
    """Returns the purge's id. The purge still reaches engines if the vault link is destroyed meanwhile."""
    flushes_all = flush and target == ControlTarget()
    if not (required or flushes_all):
        require_room_for_target(transaction.connection, tables.purge_targets, target)
    action = PurgeRequested(aim=to_logged_target(transaction.connection, target), flush=flush, trip=trigger)
    return _add(transaction, tables.purge_targets, "purges", action, target, reason)


def close_purge(transaction: AdminTransaction, purge: int, reason: str, *, abandoned: bool) -> int:
    """Deletes an open purge's pseudonyms, after which it can no longer be sent to any engine."""
    found = []
    if 0 <= purge < _MAX_ENTRY:
        entry = tables.purge_targets.c.entry
        found = admin_log.read(
            transaction.connection, PurgeRequested, among=select(entry).where(entry == purge)
        )
    if not found:
        raise NotFound(f"no purge {purge} is open; see `cacheledger controls`")
    action = PurgeClosed(aim=found[0].act.aim, purge=purge, abandoned=abandoned)
    return _end(transaction, tables.purge_targets, purge, action, reason)


def count_rows(connection: Connection, table: Table) -> int:
    return connection.scalar(select(func.count()).select_from(table)) or 0


def _add(
    transaction: AdminTransaction,
    table: Table,
    plural: str,
    action: TargetedAction,
    target: ControlTarget,
    reason: str,
) -> int:
    if count_rows(transaction.connection, table) >= MAX_CONTROLS:
        raise BadInput(f"{MAX_CONTROLS:,} {plural} are in force, which is the limit; end one first")
    entry = record_with_reason(transaction, action, reason)
    transaction.connection.execute(insert(table).values(entry=entry, target=msgspec.json.encode(target)))
    return entry


def _end(
    transaction: AdminTransaction, table: Table, control: int, action: TargetedAction, reason: str
) -> int:
    transaction.connection.execute(delete(table).where(table.c.entry == control))
    handles = action.aim.holders
    if len(vault.by_handle(transaction.connection, handles)) < len(handles):
        transaction.needs_scrub = True
    return record_with_reason(transaction, action, reason)
