"""Legal holds. While one is in force, nothing that it covers can be erased."""

from collections.abc import Collection

from sqlalchemy import Connection

from cacheledger.core.controls import ControlTarget
from cacheledger.core.errors import BadInput
from ledger.access import EVERYONE, Viewer
from ledger.ledger import Ledger
from ledger.services.controls.targets import to_logged_target
from ledger.services.privacy.actions import HoldLifted, HoldPlaced
from ledger.services.transaction import admin_transaction
from ledger.store import admin_log, vault
from ledger.store.admin_log import RecordedAction


def place_hold(
    ledger: Ledger, target: ControlTarget, author: str, reason: str, viewer: Viewer = EVERYONE
) -> int:
    """The hold's id. Each matter gets a hold of its own, so that lifting one leaves the others."""
    if target.entity is None or (target.people and target.documents):
        raise BadInput("a hold is on an entity, or on one person or one document of it")
    with admin_transaction(ledger, author, viewer) as desk:
        return desk.record(HoldPlaced(aim=to_logged_target(desk.connection, target)), reason)


def lift_hold(ledger: Ledger, hold: int, author: str, reason: str, viewer: Viewer = EVERYONE) -> int:
    with admin_transaction(ledger, author, viewer) as desk:
        for each in active_holds(desk.connection):
            if each.entry == hold:
                return desk.record(HoldLifted(aim=each.act.aim, hold=hold), reason)
        raise BadInput(f"no hold {hold} is in force; see `cacheledger report holds`")


def active_holds(connection: Connection) -> list[RecordedAction[HoldPlaced]]:
    lifted = {each.act.hold for each in admin_log.read(connection, HoldLifted)}
    return [each for each in admin_log.read(connection, HoldPlaced) if each.entry not in lifted]


def holds_covering(connection: Connection, handles: Collection[str], entities: Collection[str]) -> list[int]:
    """The holds on any of these handles, on the entities that they belong to, or on these entities."""
    held = active_holds(connection)
    whose = {*entities, *(each.entity for each in vault.by_handle(connection, handles if held else ()))}
    return [
        entry
        for entry, _, _, act in held
        if (any(each in handles for each in act.aim.holders) if act.aim.holders else act.aim.entity in whose)
    ]
