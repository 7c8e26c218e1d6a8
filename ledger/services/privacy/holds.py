"""Legal holds. While one is in force, nothing that it covers can be erased."""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import Connection

from cacheledger.core.errors import BadInput, NotFound
from ledger.access import Principal
from ledger.ledger import Ledger
from ledger.services.controls.reasons import record_with_reason
from ledger.services.controls.targets import to_logged_target
from ledger.services.privacy.actions import HoldLifted, HoldPlaced
from ledger.services.privacy.lookups import check_entity, subject_target
from ledger.services.privacy.rights import require_erasure_rights
from ledger.services.transaction import admin_transaction
from ledger.store import admin_log, vault
from ledger.store.admin_log import RecordedAction


class PlaceHoldResult(NamedTuple):
    hold: int
    known: bool
    """False if the ledger had not seen the person's or the document's id, which may then be mistyped."""


def place_hold(
    ledger: Ledger,
    principal: Principal,
    entity: str,
    reason: str,
    *,
    person: str | None = None,
    document: str | None = None,
) -> PlaceHoldResult:
    """Forbids erasing a person, a document or, if neither is given, anything of the entity.

    Each call places a new hold, so that lifting one matter's hold leaves those of other matters in force.
    """
    check_entity(ledger, require_erasure_rights(principal), entity)
    target = subject_target(ledger, entity, person=person, document=document)
    if target.people and target.documents:
        raise BadInput("a hold is on an entity, or on one person or one document of it")
    pseudonyms = target.people + target.documents
    with admin_transaction(ledger, principal) as transaction:
        known = not pseudonyms or bool(vault.by_pseudonym(transaction.connection, pseudonyms))
        action = HoldPlaced(aim=to_logged_target(transaction.connection, target))
        return PlaceHoldResult(record_with_reason(transaction, action, reason), known)


def lift_hold(ledger: Ledger, principal: Principal, hold: int, reason: str) -> int:
    """Ends a hold, and returns the index of the action that ended it."""
    permitted = require_erasure_rights(principal)
    with admin_transaction(ledger, principal) as transaction:
        placed = next(
            (each.act for each in _active_holds(transaction.connection) if each.entry == hold), None
        )
        if placed is None:
            raise NotFound(f"no hold {hold} is in force; see `cacheledger report holds`")
        permitted.check(placed.aim.entity)
        return record_with_reason(transaction, HoldLifted(aim=placed.aim, hold=hold), reason)


def holds_covering(connection: Connection, handles: Collection[str], entities: Collection[str]) -> list[int]:
    """The ids of the holds on these handles, on the entities that they belong to, or on these entities."""
    holds = _active_holds(connection)
    if not holds:
        return []
    affected = {*entities, *(link.entity for link in vault.by_handle(connection, handles))}

    def covers(hold: HoldPlaced) -> bool:
        if hold.aim.holders:
            return any(handle in handles for handle in hold.aim.holders)
        return hold.aim.entity in affected

    return [each.entry for each in holds if covers(each.act)]


def _active_holds(connection: Connection) -> list[RecordedAction[HoldPlaced]]:
    lifted = {each.act.hold for each in admin_log.read(connection, HoldLifted)}
    return [each for each in admin_log.read(connection, HoldPlaced) if each.entry not in lifted]
