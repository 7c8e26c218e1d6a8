"""Finds the vault handles of a person or a document, from the id that applications use."""

from typing import NamedTuple

from ledger.access import EVERYONE, Principal
from ledger.analytics.reader import LedgerReader
from ledger.ledger import Ledger
from ledger.services.controls.matches import first_seen
from ledger.services.controls.resolver import identify_target
from ledger.services.controls.subjects import SubjectKind, explain_near_miss, record_look_up
from ledger.services.controls.targets import TargetSelection
from ledger.services.journal import check_not_rolled_back


class LookUp(NamedTuple):
    handles: tuple[str, ...]
    """One for each pseudonym key. Empty if no traffic names the subject, or they have been erased."""
    near_miss: str | None = None
    """What an unknown id may be a slip for."""


def look_up(
    ledger: Ledger, principal: Principal, kind: SubjectKind, entity: str, outside_id: str, *, purpose: str
) -> LookUp:
    """A look-up changes nothing, so a near miss is pointed out and does not stop it.

    Every look-up of a person is recorded, whether or not they are found. `purpose` stays in the admin log
    permanently, so it must be a fixed phrase such as "extract", and never a user's text.
    """
    selection = TargetSelection(entity=entity, **{kind: outside_id})
    permitted = principal.viewer("compliance")
    [subject] = identify_target(
        ledger, principal, permitted, selection, exact=True, known_entity=True
    ).subjects
    check_not_rolled_back(ledger)
    with LedgerReader(ledger, EVERYONE) as reader:
        handles = subject.handles if first_seen(reader, subject.handles) else ()
    if kind == "person":
        record_look_up(ledger, principal, subject.entity, handles, purpose)
    return LookUp(handles, None if handles else explain_near_miss(ledger, principal, subject))
