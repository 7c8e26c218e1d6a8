"""The services that void an import of usage, or move it to another owner."""

from typing import NamedTuple

from cacheledger.core.boots import Boot
from cacheledger.core.errors import BadInput, NotFound
from cacheledger.core.money.budgets import resolve_id
from cacheledger.core.policy.model import EntityPolicy
from ledger.access import EVERYONE, Principal
from ledger.analytics.entities import entity_id
from ledger.analytics.imports import ImportMoved, ImportVoided, Owner, read_corrections
from ledger.analytics.projections.rollups.sums import roll_up_sql
from ledger.analytics.reader import LedgerReader
from ledger.ledger import Ledger
from ledger.services.transaction import MAX_NAME_LENGTH, admin_transaction, is_valid_name, validate_reason


class ImportPart(NamedTuple):
    """Chooses the usage of one present owner, or that with none. By default it is the whole import."""

    entity: str | None = None
    project: str | None = None
    unowned: bool = False


class ImportMove(NamedTuple):
    action: ImportMoved
    losers: list[Owner]
    corrections: object
    """The voids and moves that had been recorded when it was planned."""


def void_import(ledger: Ledger, principal: Principal, import_id: str, reason: str) -> int:
    """Takes the import out of all usage and cost, so that its files can be imported again.

    Its entries and findings stay. Returns the action's entry.
    """
    principal.require("finance", None)
    action = ImportVoided(_find_import(ledger, import_id).boot, validate_reason(reason))
    with admin_transaction(ledger, principal) as transaction:
        if action.boot in read_corrections(transaction.connection).voided:
            raise BadInput(f"the import {action.boot} is already void")
        return transaction.record(action)


def move_import(
    ledger: Ledger,
    principal: Principal,
    import_id: str,
    reason: str,
    entity: str,
    project: str | None = None,
    *,
    from_entity: str | None = None,
    from_project: str | None = None,
    unowned: bool = False,
) -> list[Owner]:
    """Gives the import's usage, or one owner's part, to the entity. Returns the owners that lost it."""
    part = ImportPart(from_entity, from_project, unowned)
    plan = plan_move(ledger, principal, import_id, reason, (entity, project), part)
    record_move(ledger, principal, plan)
    return plan.losers


def plan_move(
    ledger: Ledger,
    principal: Principal,
    import_id: str,
    reason: str,
    to: tuple[str, str | None],
    part: ImportPart,
) -> ImportMove:
    """Checks a move to an entity and project, and records nothing."""
    principal.require("finance", None)
    (entity, project), (from_entity, from_project, unowned) = to, part
    boot, reason = _find_import(ledger, import_id), validate_reason(reason)
    if unowned and (from_entity or from_project):
        raise BadInput("move either the usage with no owner, or one owner's")
    with LedgerReader(ledger, EVERYONE) as reader:
        corrections = reader.corrections
        if boot.boot in corrections.voided or not boot.stopped:
            raise BadInput(f"the import {boot.boot} is {'void' if boot.stopped else 'void or unfinished'}")
        entities = reader.policies.at(reader.now).policy.entities
        entity = entity_id(reader, entity)
        project = resolve_id(project and project.strip(), entities.get(entity, EntityPolicy()).projects)
        owners = _owners(reader, boot.boot)
    if project is not None and not is_valid_name(project):
        raise BadInput(f"name the project in up to {MAX_NAME_LENGTH} printable characters")
    from_entity = resolve_id(from_entity, entities)

    def is_chosen(now: Owner) -> bool:
        if unowned:
            return now[0] is None
        return from_entity in (None, now[0]) and (from_project or "").casefold() in (
            "",
            (now[1] or "").casefold(),
        )

    moving = {
        recorded: now for recorded, now in owners.items() if is_chosen(now) and now != (entity, project)
    }
    if not moving:
        raise NotFound(f"the import {boot.boot} has no such usage to move; see the list of imports")
    action = ImportMoved(boot.boot, reason, tuple(moving), entity, project)
    return ImportMove(action, list(dict.fromkeys(moving.values())), corrections)


def record_move(ledger: Ledger, principal: Principal, plan: ImportMove) -> None:
    """Refuses if any import was voided or moved after the plan was made."""
    principal.require("finance", None)
    with admin_transaction(ledger, principal) as transaction:
        if read_corrections(transaction.connection) != plan.corrections:
            raise BadInput("someone else corrected an import just now; nothing was recorded")
        transaction.record(plan.action)


def _find_import(ledger: Ledger, import_id: str) -> Boot:
    boot = ledger.boot(wanted) if (wanted := import_id.strip().lower()).isalnum() else None
    if boot is None or boot.origin != "provider":
        raise NotFound(f"there is no import {import_id!r}; see the list of imports")
    return boot


def _owners(reader: LedgerReader, boot: str) -> dict[Owner, Owner]:
    """Each owner that the import's entries name, with who owns that usage now."""
    rows = reader.rows(
        f"""SELECT entity, project FROM {roll_up_sql("imports")} WHERE boot = $boot
        GROUP BY ALL ORDER BY ALL""",
        boot=boot,
    )
    moved = dict(reader.corrections.moved)
    return {
        owner: moved.get((boot, owner), owner) for row in rows for owner in [(row["entity"], row["project"])]
    }
