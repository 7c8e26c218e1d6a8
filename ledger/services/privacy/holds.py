"""Legal holds. While one is in force, nothing that it covers can be erased."""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import Connection

from cacheledger.core.errors import BadInput, NotFound
from ledger.access import EVERYONE, Principal
from ledger.analytics.reader import LedgerReader
from ledger.ledger import Ledger
from ledger.services.controls.matches import first_seen
from ledger.services.controls.reasons import record_with_reason
from ledger.services.controls.resolver import ResolvedTarget, identify_target
from ledger.services.controls.subjects import Subject, similar_ids
from ledger.services.controls.targets import TargetSelection, to_logged_target
from ledger.services.privacy.actions import HoldLifted, HoldPlaced
from ledger.services.privacy.rights import require_erasure_rights
from ledger.services.transaction import admin_transaction
from ledger.store import admin_log, vault
from ledger.store.admin_log import RecordedAction


class PlaceHoldResult(NamedTuple):
    hold: int
    known: bool
    """False if nothing matches the hold yet, so its id may be mistyped."""


def check_hold(
    ledger: Ledger,
    principal: Principal,
    entity: str,
    *,
    person: str | None = None,
    document: str | None = None,
    exact: bool = False,
) -> ResolvedTarget:
    """Returns the target that `place_hold` would use, or raises as it would. Nothing is changed."""
    permitted = require_erasure_rights(principal)
    if person is not None and document is not None:
        raise BadInput("a hold is on an entity, or on one person or one document of it")
    selection = TargetSelection(entity=entity, person=person, document=document)
    return identify_target(ledger, principal, permitted, selection, exact=exact, known_entity=True)


def place_hold(
    ledger: Ledger,
    principal: Principal,
    entity: str,
    reason: str,
    *,
    person: str | None = None,
    document: str | None = None,
    exact: bool = False,
) -> PlaceHoldResult:
    """Forbids erasing a person, a document or, if neither is given, anything of the entity.

    Each call places a new hold, so that lifting one matter's hold leaves those of other matters in force.
    """
    resolved = check_hold(ledger, principal, entity, person=person, document=document, exact=exact)
    with LedgerReader(ledger, EVERYONE, wait=False) as reader:  # First, so that no error follows the record.
        known = resolved.matches_traffic(reader)
    with admin_transaction(ledger, principal) as transaction:
        action = HoldPlaced(aim=to_logged_target(transaction.connection, resolved.target))
        return PlaceHoldResult(record_with_reason(transaction, action, reason), known)


def lift_hold(ledger: Ledger, principal: Principal, hold: int, reason: str) -> int:
    """Ends a hold, and returns the index of the action that ended it."""
    permitted = require_erasure_rights(principal)
    with admin_transaction(ledger, principal) as transaction:
        placed = next((each.act for each in active_holds(transaction.connection) if each.entry == hold), None)
        if placed is None:
            raise NotFound(f"no hold {hold} is in force; see the list of legal holds")
        permitted.check(placed.aim.entity)
        return record_with_reason(transaction, HoldLifted(aim=placed.aim, hold=hold), reason)


def holds_covering(connection: Connection, handles: Collection[str], entities: Collection[str]) -> list[int]:
    """The ids of the holds on these handles, on the entities that they belong to, or on these entities."""
    holds = active_holds(connection)
    if not holds:
        return []
    affected = {*entities, *(link.entity for link in vault.by_handle(connection, handles))}

    def covers(hold: HoldPlaced) -> bool:
        if hold.aim.holders:
            return any(handle in handles for handle in hold.aim.holders)
        return hold.aim.entity in affected

    return [each.entry for each in holds if covers(each.act)]


def holds_touching(ledger: Ledger, resolved: ResolvedTarget) -> list[int]:
    """The ids of the holds that cover the target, or anything within it."""
    target = resolved.logged
    with ledger.database.reading() as connection:
        if resolved.subjects and target.entity:
            return holds_covering(connection, target.holders, [target.entity])
        return [
            each.entry for each in active_holds(connection) if target.entity in (None, each.act.aim.entity)
        ]


def holds_on_near_misses(ledger: Ledger, subject: Subject) -> list[int]:
    """The ids of the holds that match nothing, and whose id may be a slip for this subject's.

    A handle does not tell the id, so then any hold on that kind of subject in its entity may be.
    """
    with ledger.database.reading() as connection:
        holds = [each for each in active_holds(connection) if each.act.aim.holders]
    if subject.by_handle:
        in_entity = (each for each in holds if each.act.aim.entity == subject.entity)
        holds = [each for each in in_entity if bool(each.act.aim.people) == (subject.kind == "person")]
    elif holds:
        similar = {each.handle for each in similar_ids(ledger, subject)}
        holds = [each for each in holds if not similar.isdisjoint(each.act.aim.holders)]
    if not holds:
        return []
    with LedgerReader(ledger, EVERYONE) as reader:
        seen = first_seen(reader, [handle for each in holds for handle in each.act.aim.holders])
    return [each.entry for each in holds if seen.keys().isdisjoint(each.act.aim.holders)]


def active_holds(connection: Connection) -> list[RecordedAction[HoldPlaced]]:
    lifted = {each.act.hold for each in admin_log.read(connection, HoldLifted)}
    return [each for each in admin_log.read(connection, HoldPlaced) if each.entry not in lifted]
