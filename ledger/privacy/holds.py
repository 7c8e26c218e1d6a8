"""Legal holds. While one is in force, nothing that it covers can be erased."""

from collections.abc import Collection

from sqlalchemy import Connection

from ledger.controls.acting import acting
from ledger.controls.targeting import aim_of
from ledger.core.controls import Target
from ledger.core.errors import BadInput
from ledger.ledger import Ledger
from ledger.privacy.model import HoldLifted, HoldPlaced
from ledger.reading.reader import EVERYONE, Viewer
from ledger.store import acts, vault
from ledger.store.acts import Recorded


def place(ledger: Ledger, target: Target, author: str, reason: str, viewer: Viewer = EVERYONE) -> int:
    """The hold's id. Each matter gets a hold of its own, so that lifting one leaves the others."""
    if target.entity is None or (target.people and target.documents):
        raise BadInput("a hold is on an entity, or on one person or one document of it")
    with acting(ledger, author, viewer) as desk:
        return desk.record(HoldPlaced(aim=aim_of(desk.connection, target)), reason)


def lift(ledger: Ledger, hold: int, author: str, reason: str, viewer: Viewer = EVERYONE) -> int:
    with acting(ledger, author, viewer) as desk:
        for each in in_force(desk.connection):
            if each.entry == hold:
                return desk.record(HoldLifted(aim=each.act.aim, hold=hold), reason)
        raise BadInput(f"no hold {hold} is in force; see `cacheledger report holds`")


def in_force(connection: Connection) -> list[Recorded[HoldPlaced]]:
    lifted = {each.act.hold for each in acts.read(connection, HoldLifted)}
    return [each for each in acts.read(connection, HoldPlaced) if each.entry not in lifted]


def covering(connection: Connection, handles: Collection[str], entities: Collection[str]) -> list[int]:
    """The holds on any of these handles, on the entities that they belong to, or on these entities."""
    held = in_force(connection)
    whose = {*entities, *(each.entity for each in vault.by_handle(connection, handles if held else ()))}
    return [
        entry
        for entry, _, _, act in held
        if (any(each in handles for each in act.aim.holders) if act.aim.holders else act.aim.entity in whose)
    ]
