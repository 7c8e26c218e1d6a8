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
from ledger.services.controls.reasons import read_reasons, record_with_reason
from ledger.services.controls.size import require_room_for_target
from ledger.services.controls.targets import to_logged_target
from ledger.services.transaction import AdminTransaction
from ledger.store import admin_log, tables, vault
from ledger.store.admin_log import RecordedAction

_MAX_ENTRY = 2**40
"""No log is this long, and a much larger id would overflow the database's integers."""
_REPLACED_REASON = "The limit of open purges was reached, so a flush of everything replaced it."
_FLUSH_REASON = "It replaces the oldest purges, since their limit was reached."


def add_switch(
    transaction: AdminTransaction, target: ControlTarget, reason: str, trigger: RuleTrigger | None = None
) -> int:
    """Returns the switch's id. An operator who repeats their own switch, with its reason, gets the same id.

    Anyone else's is a switch of its own, so reuse returns only once both are ended.
    """
    connection = transaction.connection
    if trigger is None:
        targets = active_targets(connection)
        for entry, _, author, earlier in active_switches(connection):
            same = (targets[entry], author, earlier.trip) == (target, transaction.author, None)
            if same and read_reasons(connection, [earlier]) == [reason.strip()]:
                return entry
    require_room_for_target(connection, tables.switch_targets, target)
    action = ReusePaused(aim=to_logged_target(connection, target), trip=trigger)
    return _add(transaction, tables.switch_targets, "pauses", action, target, reason)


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
    """Returns the purge's id. The purge still reaches engines if the vault link is destroyed meanwhile.

    No limit refuses a `required` purge, such as an erasure's, or a flush of everything.
    """
    flushes_all = flush and target == ControlTarget()
    if not (required or flushes_all):
        require_room_for_target(transaction.connection, tables.purge_targets, target)
    elif count_rows(transaction.connection, tables.purge_targets) >= MAX_CONTROLS:
        _abandon_oldest_purges(transaction)
        if not flushes_all:
            add_purge(transaction, ControlTarget(), _FLUSH_REASON, flush=True)
    subject, last_start = to_logged_target(transaction.connection, target), _last_start(transaction)
    action = PurgeRequested(aim=subject, flush=flush, trip=trigger, last_start=last_start)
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
        raise NotFound(f"no purge {purge} is open; it may have closed already")
    action = PurgeClosed(
        aim=found[0].act.aim, purge=purge, abandoned=abandoned, last_start=_last_start(transaction)
    )
    return _end(transaction, tables.purge_targets, purge, action, reason)


def count_rows(connection: Connection, table: Table) -> int:
    return connection.scalar(select(func.count()).select_from(table)) or 0


def _abandon_oldest_purges(transaction: AdminTransaction) -> None:
    """Makes room. The caller flushes everything, which removes their state from any engine that answers."""
    entry = tables.purge_targets.c.entry
    oldest = select(entry).order_by(entry).limit(max(MAX_CONTROLS // 10, 2))
    for purge in transaction.connection.scalars(oldest).all():
        close_purge(transaction, purge, _REPLACED_REASON, abandoned=True)


def _last_start(transaction: AdminTransaction) -> int:
    return max((boot.first_at for boot in transaction.boots), default=0)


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
