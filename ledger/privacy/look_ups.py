"""From the id that an application gave a person or a document to their handles."""

from ledger.controls.acting import checked_author
from ledger.controls.model import Aim
from ledger.controls.targeting import Selection, target_of
from ledger.core.controls import Target
from ledger.ledger import Ledger
from ledger.privacy.model import Kind, LookedUp
from ledger.reading.reader import EVERYONE, Viewer
from ledger.store import vault


def look_up(
    ledger: Ledger,
    kind: Kind,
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
    target = named(ledger, kind, entity, outside_id, viewer)
    with ledger.database.reading() as connection:
        holders = vault.by_pseudonym(connection, target.people + target.documents)
    handles = tuple(sorted(each.handle for each in holders))
    if kind == "person":
        act = LookedUp(aim=Aim(entity=target.entity, people=handles), purpose=purpose)
        ledger.record(act, checked_author(author))
    return handles


def named(ledger: Ledger, kind: Kind, entity: str, outside_id: str, viewer: Viewer = EVERYONE) -> Target:
    """Their pseudonyms. Spaces round a typed id are dropped."""
    viewer.check(entity := entity.strip())
    return target_of(ledger, Selection(entity=entity, **{kind: outside_id.strip()}))
