"""What an entity's evidence pack would hold and disclose, counted without making the pack."""

from typing import Any, NamedTuple

from ledger.analytics.coverage import coverage
from ledger.analytics.reader import Filters, LedgerReader
from ledger.reports.compliance.pack_disclosures import (
    EntryDisclosure,
    PolicyDisclosure,
    entries_by_policy,
    entry_disclosures,
    policy_disclosures,
)
from ledger.reports.model import Column, Figure, Report, Table


class _Wording(NamedTuple):
    label: str
    explanation: str


_DISCLOSURES: dict[EntryDisclosure | PolicyDisclosure, _Wording] = {
    "recipient": _Wording(
        "Was served this entity's cached data",
        "its id and jurisdiction, references for its request and user, the time, engine and size, what it "
        "had in common with the writer, and the verdict with the ids of the permissions relied on.",
    ),
    "writer": _Wording(
        "Put the data in the cache",
        "its id, references for its request and user, and when, where and how much it cached. "
        "A record of data leaving the cache has the references without the id.",
    ),
    "owner": _Wording(
        "Owns data that was used",
        "its id, the data's type, scope, sensitivity, lifetime and size, and references for the document and "
        "the people it is about. A reuse adds the owner's jurisdiction, and a request adds the data's "
        "fingerprint, which is encrypted unless the data is public.",
    ),
    "decision": _Wording(
        "Owns data that was not cached",
        "its id, the data's sensitivity and size, and why it was kept from the cache, such as paused reuse "
        "or a password in it. A residency finding or transfer adds the owner's jurisdiction.",
    ),
    "displaced_by": _Wording(
        "Pushed this entity's data out of a cache",
        "its id, and each time that one of its requests needed room on an engine, to the millisecond. "
        "Together these show when and where it was busy.",
    ),
    "jurisdiction": _Wording("Is in the policy extract", "its id and jurisdiction."),
    "sharing": _Wording(
        "Has a sharing permission",
        "each permission between it and this entity, with its sensitivities, dates and legal basis.",
    ),
    "policy_text": _Wording(
        "Is mentioned in the policy's wording",
        "its id or name occurs in the extract's text, such as an engine's name or a permission's basis.",
    ),
    "whole_policy": _Wording(
        "Is in a whole policy",
        "all that the policy says of it, such as its name, projects, permissions and gateway teams, with "
        "the file's comments and who applied it.",
    ),
}
_COLUMNS = (
    Column("entity", "Other entity"),
    Column("kind", "Kind", detail=True),
    Column("disclosure", "The pack shows that it"),
    Column("entries", "Entries", "count", "The pack's entries that show this. A policy is not counted."),
    Column("requests", "Requests", "count", "Its requests that those entries refer to, by random handles."),
    Column(
        "people",
        "People",
        "count",
        "Its users and data subjects that those entries refer to, by random handles.",
    ),
    Column(
        "documents", "Documents", "count", "Its documents that those entries refer to, by random handles."
    ),
    Column("first_at", "First", "time"),
    Column("last_at", "Last", "time"),
)
_NO_ENTRIES = dict.fromkeys(("entries", "requests", "people", "documents"), 0) | dict.fromkeys(
    ("first_at", "last_at")
)
_UNKNOWN_ENTITY = (
    "A row with no entity counts references that the ledger cannot attribute, as after an unlabelled "
    "request or a lost event. They may be this entity's own."
)
_EVERY_PACK = (
    "A reference is not a name, but a person or document has the same one in every entry and pack. "
    "No pack holds a prompt's text, or anything that links references to ids.",
    "Every pack also shows how busy the whole group was, and when: each log's size, and the positions and "
    "sequence numbers of its own entries. Its coverage can name any engine that had a gap or an outage, "
    "with the number of events or requests affected.",
    "A policy extract lists all of the group's jurisdictions, engines and providers, and the transfer "
    "permissions from this entity's jurisdiction or that its entries rely on.",
    "Events of the period that arrive before the pack is made are added to it.",
)


def pack_summary(reader: LedgerReader, filters: Filters, entity: str, whole_policies: bool = False) -> Report:
    reader.viewer.check(None if whole_policies else entity)
    filters = Filters(filters.period, (entity,), filters.zone)
    # An eviction's writer is found from its store, which may be as old as the boot.
    running = (boot.first_at for boot in reader.boots if filters.period.overlaps(boot.first_at, boot.last_at))
    with reader.scan_between(min(running, default=filters.period.start), filters.period.end):
        entries = entries_by_policy(reader, filters, entity)
        rows: list[dict[str, Any]] = entry_disclosures(reader, filters, entity)
        rows += (
            {"entity": other, "kind": kind, **_NO_ENTRIES}
            for other, kind in policy_disclosures(reader, filters, entity, set(entries), whole_policies)
        )
    rows = [row | {"disclosure": _DISCLOSURES[row["kind"]].label} for row in rows]
    rows.sort(key=lambda row: (row["entity"] is None, row["entity"], [*_DISCLOSURES].index(row["kind"])))
    figures = [
        Figure(
            "entries",
            "Events in the pack",
            sum(entries.values()),
            "count",
            "The entity's requests and reuses, and each time that its data was cached, reused or removed.",
        ),
        Figure(
            "other_entities",
            "Other entities named",
            len({row["entity"] for row in rows} - {None}),
            "count",
            "The other entities that the pack's entries or policies name.",
        ),
    ]
    table = Table(
        "disclosures",
        "What it discloses about other entities",
        _COLUMNS,
        rows,
        "No entry or policy extract in this pack names another entity or its people.",
    )
    kinds = {row["kind"] for row in rows}
    notes = [f"{each.label}: {each.explanation}" for kind, each in _DISCLOSURES.items() if kind in kinds]
    if any(row["entity"] is None for row in rows):
        notes.append(_UNKNOWN_ENTITY)
    return Report(
        "What an evidence pack discloses", coverage(reader, filters), figures, [table], [*notes, *_EVERY_PACK]
    )
