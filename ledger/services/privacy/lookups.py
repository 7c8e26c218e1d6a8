"""Finds the pseudonyms and vault handles of a person or a document, from the id that applications use."""

from cacheledger.core.controls import ControlTarget
from ledger.access import Principal, Viewer
from ledger.analytics.entities import require_known_entities
from ledger.analytics.reader import LedgerReader
from ledger.ledger import Ledger
from ledger.services.controls.actions import LoggedTarget
from ledger.services.controls.targets import TargetSelection, resolve_target
from ledger.services.privacy.actions import PersonLookedUp, SubjectKind
from ledger.services.transaction import admin_transaction
from ledger.store import vault


def look_up_handles(
    ledger: Ledger, principal: Principal, kind: SubjectKind, entity: str, outside_id: str, *, purpose: str
) -> tuple[str, ...]:
    """Returns the subject's handle under each pseudonym key, or none if it is unknown or erased.

    Every look-up of a person is recorded, whether or not they are found. `purpose` stays in the admin log
    permanently, so it must be a fixed phrase such as "extract", and never a user's text.
    """
    check_entity(ledger, principal.viewer("compliance"), entity)
    if kind == "person":
        target = subject_target(ledger, entity, person=outside_id)
    else:
        target = subject_target(ledger, entity, document=outside_id)
    with ledger.database.reading() as connection:
        links = vault.by_pseudonym(connection, target.people + target.documents)
    handles = tuple(sorted(link.handle for link in links))
    if kind == "person":
        with admin_transaction(ledger, principal) as transaction:
            person = LoggedTarget(entity=target.entity, people=handles)
            transaction.record(PersonLookedUp(aim=person, purpose=purpose))
    return handles


def check_entity(ledger: Ledger, permitted: Viewer, entity: str) -> None:
    """Refuses an entity beyond the limit, and an unknown one: a typo would find, hold or erase nobody."""
    permitted.check(entity.strip())
    with LedgerReader(ledger, permitted, wait=False) as reader:
        require_known_entities(reader, [entity.strip()])


def subject_target(
    ledger: Ledger, entity: str, *, person: str | None = None, document: str | None = None
) -> ControlTarget:
    """The target that holds the subject's pseudonyms. Spaces around a typed id are dropped."""
    selection = TargetSelection(
        entity=entity.strip(), person=person and person.strip(), document=document and document.strip()
    )
    return resolve_target(ledger, selection)
