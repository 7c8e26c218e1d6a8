"""From the id that an application gave a person or a document to their handles."""

from cacheledger.core.controls import ControlTarget
from ledger.access import EVERYONE, Viewer
from ledger.ledger import Ledger
from ledger.services.controls.actions import LoggedTarget
from ledger.services.controls.targets import TargetSelection, resolve_target
from ledger.services.privacy.actions import PersonLookedUp, SubjectKind
from ledger.services.transaction import validate_author
from ledger.store import vault


def look_up_handles(
    ledger: Ledger,
    kind: SubjectKind,
    entity: str,
    outside_id: str,
    *,
    author: str,
    purpose: str,
    viewer: Viewer = EVERYONE,
) -> tuple[str, ...]:
    """The handles under every pseudonym key; none for someone who is unknown or erased.

    Each look-up of a person is recorded, found or not. `purpose` is ours, such as "extract", and never a
    user's text, since it stays in the log for good.
    """
    target = subject_target(ledger, kind, entity, outside_id, viewer)
    with ledger.database.reading() as connection:
        holders = vault.by_pseudonym(connection, target.people + target.documents)
    handles = tuple(sorted(each.handle for each in holders))
    if kind == "person":
        act = PersonLookedUp(aim=LoggedTarget(entity=target.entity, people=handles), purpose=purpose)
        ledger.record(act, validate_author(author))
    return handles


def subject_target(
    ledger: Ledger, kind: SubjectKind, entity: str, outside_id: str, viewer: Viewer = EVERYONE
) -> ControlTarget:
    """Their pseudonyms. Spaces round a typed id are dropped."""
    viewer.check(entity := entity.strip())
    return resolve_target(ledger, TargetSelection(entity=entity, **{kind: outside_id.strip()}))
