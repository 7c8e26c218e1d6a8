"""Finds the entities that know a person or a document by an id, for someone who does not know whose it is."""

from ledger.access import Principal
from ledger.analytics.entities import entities_in_traffic
from ledger.analytics.reader import LedgerReader
from ledger.services.controls.matches import first_seen
from ledger.services.controls.subjects import SubjectKind, find_subject, record_look_up
from ledger.services.journal import check_not_rolled_back


def entities_with_subject(
    reader: LedgerReader, principal: Principal, kind: SubjectKind, outside_id: str
) -> list[str]:
    """Searches the principal's entities. A search for a person is recorded, even if it finds nobody."""
    ledger, limit = reader.ledger, principal.viewer("compliance").entities
    check_not_rolled_back(ledger)
    entities = set(limit or ())
    if limit is None:
        entities = entities_in_traffic(reader).union(
            *(each.policy.entities for each in reader.policies.versions)
        )
    subjects = [find_subject(ledger, kind, entity, outside_id) for entity in sorted(entities)]
    seen = first_seen(reader, [handle for subject in subjects for handle in subject.handles])
    found = [subject for subject in subjects if seen.keys() & subject.handles]
    if kind == "person":
        for subject in found:
            record_look_up(ledger, principal, subject.entity, subject.handles, "search")
        if not found:
            record_look_up(ledger, principal, None, (), "search")
    return [subject.entity for subject in found]
