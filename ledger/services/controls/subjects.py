"""Finds a person or a document in the vault, from their id or from the handle that reports show."""

import re
from collections.abc import Collection
from typing import Literal, NamedTuple

from cacheledger.core.entries import AdminAction
from cacheledger.core.errors import BadInput
from cacheledger.core.keys import pseudonym
from ledger.access import EVERYONE, Principal
from ledger.analytics.near_misses import id_variants
from ledger.analytics.reader import LedgerReader
from ledger.ledger import Ledger
from ledger.services.controls.actions import LoggedTarget
from ledger.services.controls.matches import first_seen
from ledger.services.controls.targets import pseudonym_keys
from ledger.services.transaction import admin_transaction
from ledger.store import vault

SubjectKind = Literal["person", "document"]

_HANDLE = re.compile(r"[pd]-[0-9a-f]{16}")


class PersonLookedUp(AdminAction, frozen=True, kw_only=True, tag="look_up"):
    """Someone asked which handles a person has. `aim` has no handle if the vault held none."""

    aim: LoggedTarget
    purpose: str


class Subject(NamedTuple):
    kind: SubjectKind
    entity: str
    typed: str
    pseudonyms: tuple[str, ...]
    handles: tuple[str, ...]
    """Those that the vault holds, whether or not any traffic names them."""
    by_handle: bool = False
    """A handle leads to one pseudonym, whereas an id leads to one under each pseudonym key."""


class SimilarId(NamedTuple):
    kind: SubjectKind
    outside_id: str
    difference: str
    handle: str


def find_subject(ledger: Ledger, kind: SubjectKind, entity: str, typed: str) -> Subject:
    """An id that the vault holds exactly as typed comes first. Otherwise spaces around it are dropped."""
    keys = pseudonym_keys(ledger, kind)
    with ledger.database.reading() as connection:
        for outside_id in dict.fromkeys((typed, typed.strip())):
            pseudonyms = tuple(pseudonym(key, kind, entity, outside_id) for key in keys)
            if links := vault.by_pseudonym(connection, pseudonyms):
                return Subject(kind, entity, outside_id, pseudonyms, tuple(sorted(e.handle for e in links)))
        handle = outside_id.lower()
        for link in vault.by_handle(connection, [handle] if _HANDLE.fullmatch(handle) else []):
            if (link.kind, link.entity) == (kind, entity):
                return Subject(kind, entity, handle, (link.pseudonym,), (handle,), by_handle=True)
    return Subject(kind, entity, outside_id, pseudonyms, ())


def similar_ids(ledger: Ledger, subject: Subject) -> list[SimilarId]:
    """The entity's linked ids that the subject's may be a slip for, the likeliest first."""
    if subject.by_handle:
        return []
    other: SubjectKind = "document" if subject.kind == "person" else "person"
    tried = [(subject.kind, each, how) for each, how in id_variants(subject.typed).items()]
    tried.append((other, subject.typed, "its kind"))
    keys = pseudonym_keys(ledger, subject.kind)
    candidates = {
        pseudonym(key, kind, subject.entity, outside_id): (kind, outside_id, how)
        for kind, outside_id, how in tried
        for key in keys
    }
    with ledger.database.reading() as connection:
        handles = {link.pseudonym: link.handle for link in vault.by_pseudonym(connection, candidates)}
    return [SimilarId(*candidates[name], handles[name]) for name in candidates if name in handles]


def explain_near_miss(ledger: Ledger, principal: Principal, subject: Subject) -> str | None:
    """What an id that no traffic names may be a slip for, or None if it is known or resembles nothing.

    Naming the known id is a look-up: it takes the compliance right, and is recorded for a person. Anyone
    else learns only how it differs.
    """
    kind = subject.kind
    if not subject.handles and _HANDLE.fullmatch(subject.typed.lower()):
        return f"that is a reference, but not of a {kind} of this entity, or they have been erased"
    similar = similar_ids(ledger, subject)
    if not similar:
        return None
    with LedgerReader(ledger, EVERYONE, wait=False) as reader:
        seen = first_seen(reader, [*subject.handles, *(each.handle for each in similar)])
    known = next((each for each in similar if each.handle in seen), None)
    if known is None or any(handle in seen for handle in subject.handles):
        return None
    if known.kind == "person":
        record_look_up(ledger, principal, subject.entity, [known.handle], "near miss")
    if known.kind != kind:
        return f"the ledger knows that id as a {known.kind}'s, and not as a {kind}'s"
    if principal.has_right("compliance", subject.entity):
        return f"the ledger knows no such {kind}, but it knows {known.outside_id!r}"
    return f"the ledger knows no such {kind}, but it knows an id that differs only in {known.difference}"


def record_look_up(
    ledger: Ledger, principal: Principal, entity: str | None, handles: Collection[str], purpose: str
) -> None:
    """`purpose` stays in the admin log permanently, so it must be a fixed phrase and never a user's text."""
    with admin_transaction(ledger, principal) as transaction:
        person = LoggedTarget(entity=entity, people=tuple(sorted(handles)))
        transaction.record(PersonLookedUp(aim=person, purpose=purpose))


def linked_handles(ledger: Ledger, handles: Collection[str]) -> tuple[str, ...]:
    """Drops the handles that were erased since they were looked up, which no result may be shown for."""
    with ledger.database.reading() as connection:
        return tuple(sorted(link.handle for link in vault.by_handle(connection, handles)))


def require_one_subject(person: str | None, document: str | None) -> None:
    if (person is None) == (document is None):
        raise BadInput("name either a person or a document")
