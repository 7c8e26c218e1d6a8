"""The controls in force. The admin log records them, and deletable tables hold their pseudonyms."""

import msgspec
from sqlalchemy import Connection, Table, func, select

from cacheledger.core.controls import (
    ApiKey,
    Controls,
    ControlTarget,
    KillSwitch,
    PublicPrompt,
    Purge,
)
from cacheledger.core.controls_size import policies_to_send
from cacheledger.core.entries import ActionT, PolicyApplied
from cacheledger.core.errors import CheckFailed
from cacheledger.core.restores import Restored
from ledger.services.controls.actions import (
    ApiKeyCreated,
    ApiKeyRevoked,
    PublicPromptApproved,
    PublicPromptRemoved,
    PurgeClosed,
    PurgeRequested,
    ReusePaused,
    ReuseResumed,
    TargetedAction,
)
from ledger.store import admin_log, tables, vault
from ledger.store.admin_log import RecordedAction
from ledger.store.checkpoints import ledger_name

_PLAIN_FIELDS = ("engine", "model", "entity", "project", "type")
_CHANGING_ACTIONS = (
    PolicyApplied,
    ReusePaused,
    ReuseResumed,
    PurgeRequested,
    PurgeClosed,
    Restored,
    ApiKeyCreated,
    ApiKeyRevoked,
    PublicPromptApproved,
    PublicPromptRemoved,
)
_LAST_CHANGES = select(
    *(
        select(func.max(tables.acts.c.entry))
        .where(tables.acts.c.kind == kind.__struct_config__.tag)
        .scalar_subquery()
        for kind in _CHANGING_ACTIONS
    )
)


def controls_version(connection: Connection) -> int:
    """One more than the index of the last action that changed the controls: version v has all below v."""
    return max(
        (entry + 1 for entry in connection.execute(_LAST_CHANGES).one() if entry is not None), default=0
    )


def active_switches(connection: Connection) -> list[RecordedAction[ReusePaused]]:
    """The switches that have not been ended, oldest first."""
    return _read_active(connection, tables.switch_targets, ReusePaused)


def open_purges(connection: Connection) -> list[RecordedAction[PurgeRequested]]:
    """The purges that have not been closed, oldest first."""
    return _read_active(connection, tables.purge_targets, PurgeRequested)


def active_api_keys(connection: Connection) -> list[RecordedAction[ApiKeyCreated]]:
    """The keys that have not been revoked, oldest first."""
    revoked = {each.act.key for each in admin_log.read(connection, ApiKeyRevoked)}
    return [each for each in admin_log.read(connection, ApiKeyCreated) if each.entry not in revoked]


def active_public_prompts(connection: Connection) -> list[RecordedAction[PublicPromptApproved]]:
    """The approvals that have not been removed, oldest first."""
    removed = {each.act.approval for each in admin_log.read(connection, PublicPromptRemoved)}
    return [each for each in admin_log.read(connection, PublicPromptApproved) if each.entry not in removed]


def _read_active(connection: Connection, table: Table, kind: type[ActionT]) -> list[RecordedAction[ActionT]]:
    return admin_log.read(connection, kind, among=select(table.c.entry))


def active_targets(connection: Connection) -> dict[int, ControlTarget]:
    """The target of every active switch and open purge, by id."""
    try:
        return {
            entry: msgspec.json.decode(target, type=ControlTarget)
            for table in (tables.switch_targets, tables.purge_targets)
            for entry, target in connection.execute(select(table))
        }
    except (msgspec.DecodeError, UnicodeError):
        raise CheckFailed("a control's stored target is damaged; `cacheledger verify` says which") from None


def check_targets(connection: Connection) -> None:
    """Raises CheckFailed unless the tables of targets, which are not signed, agree with the admin log.

    The log has no conversation ids, so only the presence of one is checked.
    """
    _check_table(connection, tables.switch_targets, "pause", ReusePaused, ReuseResumed)
    _check_table(connection, tables.purge_targets, "purge", PurgeRequested, PurgeClosed)


def _check_table(
    connection: Connection, table: Table, name: str, added: type[TargetedAction], ended: type[TargetedAction]
) -> None:
    logged = {each.entry: each.act.aim for each in _read_active(connection, table, added)}
    stored = {entry: _decode_target(target) for entry, target in connection.execute(select(table))}
    in_force = admin_log.count(connection, added) - admin_log.count(connection, ended)
    if not len(stored) == len(logged) == in_force:
        raise CheckFailed(f"a {name} is missing from those in force, or was added to them; restore a backup")
    pseudonyms = {each for target in stored.values() if target for each in target.people + target.documents}
    handles = {link.pseudonym: link.handle for link in vault.by_pseudonym(connection, pseudonyms)}
    erased = vault.erased_at(connection, pseudonyms) if pseudonyms else {}
    for entry, target in stored.items():
        aim = logged[entry]
        if not (
            target
            and all(getattr(target, field) == getattr(aim, field) for field in _PLAIN_FIELDS)
            and (len(target.people), len(target.documents)) == (len(aim.people), len(aim.documents))
            and bool(target.conversations) == aim.conversation
            and all(
                handles.get(each) in aim.holders or each in erased
                for each in target.people + target.documents
            )
        ):
            raise CheckFailed(f"the stored target of {name} {entry} is damaged; end it, and make it again")


def _decode_target(stored: bytes) -> ControlTarget | None:
    try:
        return msgspec.json.decode(stored, type=ControlTarget)
    except (msgspec.DecodeError, UnicodeError):
        return None


def build_controls(connection: Connection, now: int) -> Controls:
    """Raises CheckFailed rather than send a control that engines would acknowledge and not carry out."""
    check_targets(connection)
    targets = active_targets(connection)
    applied = [each.act for each in admin_log.read(connection, PolicyApplied)]
    return Controls(
        ledger_name(connection),
        controls_version(connection),
        now,
        policies_to_send(applied, now),
        tuple(
            KillSwitch(
                entry,
                targets[entry],
                "exposure_limit" if tripped_by_exposure_limit(action) else "kill_switch",
            )
            for entry, _, _, action in active_switches(connection)
        ),
        tuple(Purge(entry, targets[entry], action.flush) for entry, _, _, action in open_purges(connection)),
        api_keys=api_keys_to_send(connection),
        public_prompts=public_prompts_to_send(connection),
    )


def api_keys_to_send(connection: Connection) -> tuple[ApiKey, ...]:
    return tuple(
        ApiKey(entry, action.digest, action.aim.entity, action.aim.project, action.gateway)
        for entry, _, _, action in active_api_keys(connection)
    )


def public_prompts_to_send(connection: Connection) -> tuple[PublicPrompt, ...]:
    return tuple(
        PublicPrompt(entry, action.name, action.digest, action.length, action.tools)
        for entry, _, _, action in active_public_prompts(connection)
    )


def tripped_by_exposure_limit(action: ReusePaused | PurgeRequested) -> bool:
    return action.trip is not None and action.trip.cause == "exposure_limit"
