"""Legal holds, erasures, look-ups of people, and the receipt of one erasure."""

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import structs

from cacheledger.core.errors import NotFound
from ledger.analytics.coverage import coverage
from ledger.analytics.reader import NO_FILTERS, Filters, LedgerReader
from ledger.reports.controls import control, status_label
from ledger.reports.descriptions import describe_target, entity_names
from ledger.reports.leftovers import leftovers
from ledger.reports.model import Column, Figure, Report, Table
from ledger.services.controls import active
from ledger.services.controls.acknowledgements import (
    DONE_STATES,
    ReplicaProgress,
    least_advanced_state,
    read_progress,
)
from ledger.services.controls.matches import NOTHING_MATCHES, TargetMatcher
from ledger.services.controls.reasons import read_reasons
from ledger.services.controls.subjects import PersonLookedUp
from ledger.services.privacy.actions import (
    ErasureReceipt,
    ErasureRequested,
    HoldLifted,
    HoldPlaced,
    LinkDestroyed,
)
from ledger.store import vault
from ledger.store.admin_log import RecordedAction

_TARGET = Column(
    "target", "Who or what", "text", "A person or document is named only by a random reference (handle)."
)
_AUTHOR = Column("author", "By")
_HOLDS = (
    Column("hold", "Hold", "id", "Its number in the audit trail."),
    _TARGET,
    Column("in_force", "In force", "flag", "Whether the hold still forbids erasure.", detail=True),
    Column("at_ms", "Placed", "time"),
    _AUTHOR,
    Column("reason", "Reason"),
    Column("lifted_ms", "Lifted", "time"),
    Column("lifted_by", "Lifted by", detail=True),
    Column("status", "Status", "text", "Nothing matches yet: no request that it covers is on record."),
    Column("matched", "Matches a request", "flag", detail=True),
)
_ERASURES = (
    Column("erasure", "Erasure", "id", "Its number in the audit trail."),
    _TARGET,
    Column("found", "Found in the records", "flag", "If not, the id was new, mistyped or already erased."),
    Column(
        "step",
        "Step",
        "text",
        "Ordered, then link destroyed, then receipt issued. For an unknown id: nothing matches yet.",
    ),
    Column("at_ms", "Requested", "time"),
    _AUTHOR,
    Column(
        "destroyed_ms",
        "Link destroyed",
        "time",
        "When the link between the id and the records (its handle, in the vault) was deleted.",
    ),
    Column("purge", "Purge", "id", "The order to the engines to delete the cached data.", detail=True),
)
_LOOK_UPS = (
    Column("entry", "Audit entry", "id"),
    Column("at_ms", "Time", "time"),
    _AUTHOR,
    _TARGET,
    Column("purpose", "For"),
)
_RECEIPT_ONLY = ("destroyed_ms", "receipt_entry", "pending_then")
_REMAINS = (
    Column("place", "Where"),
    Column("what", "What remains"),
    Column("until", "Until", "text", "What removes it."),
)
_INTRODUCTION = (
    "An erasure tells each AI server (engine) to delete what it has cached of a person or document, and "
    "destroys the link between their id and our records. The id itself is therefore not shown here.",
)


def holds(reader: LedgerReader, filters: Filters = NO_FILTERS) -> Report:
    """The holds in force at any time in the period. Those still in force come first."""
    lifted = {each.act.hold: each for each in reader.ledger.admin_actions(HoldLifted)}
    placed = [
        each
        for each in _visible_actions(reader, filters, HoldPlaced)
        if each.at < filters.period.end
        and (each.entry not in lifted or lifted[each.entry].at >= filters.period.start)
    ]
    placed.sort(key=lambda each: each.entry in lifted)
    with reader.ledger.database.reading() as connection:
        reasons = read_reasons(connection, [each.act for each in placed])
    matcher = TargetMatcher(reader, [each.act.aim for each in placed])
    rows = [
        row
        | {"hold": each.entry, "in_force": end is None, "reason": reason or "Erased."}
        | {"lifted_ms": end and end.at, "lifted_by": end and end.author}
        | {"status": "Lifted" if end else "In force" if matched else NOTHING_MATCHES, "matched": matched}
        for each, row, reason in zip(placed, _action_rows(reader, placed), reasons, strict=True)
        for end, matched in [(lifted.get(each.entry), matcher.matches(each.act.aim))]
    ]
    held = sum(each.entry not in lifted for each in placed)
    figures = [
        Figure("holds_in_force", "Holds in force", held, "count", "Each forbids erasing what it covers.")
    ]
    table = Table("holds", "Legal holds", _HOLDS, rows, "No hold was placed.")
    return Report("Legal holds", coverage(reader, filters), figures, [table])


def erasures(reader: LedgerReader, filters: Filters = NO_FILTERS) -> Report:
    requested = [
        each for each in _visible_actions(reader, filters, ErasureRequested) if each.at in filters.period
    ]
    look_ups = [
        each for each in _visible_actions(reader, filters, PersonLookedUp) if each.at in filters.period
    ]
    rows = _erasure_rows(reader, requested)
    look_up_rows = [
        row
        | {"purpose": each.act.purpose}
        | ({} if each.act.aim.people else {"target": _unknown_person_label(row)})
        for each, row in zip(look_ups, _action_rows(reader, look_ups), strict=True)
    ]
    unfinished = sum(not row["finished"] for row in rows)
    figures = [
        Figure("erasures_ordered", "Erasures", len(rows)),
        Figure("unfinished", "Unfinished", unfinished, "count", "Erasures that have no receipt yet."),
        Figure(
            "people_looked_up",
            "Look-ups",
            len(look_up_rows),
            "count",
            "Times that a person was looked up by id.",
        ),
    ]
    tables = [
        Table("erasures", "Erasures", _ERASURES, rows, "No erasure was requested."),
        Table("look_ups", "Look-ups of people", _LOOK_UPS, look_up_rows, "Nobody was looked up."),
    ]
    return Report("Erasures and look-ups", coverage(reader, filters), figures, tables)


def receipt(reader: LedgerReader, erasure: int) -> Report:
    """Returns an erasure's receipt: what was recorded when it was issued, and what the engines report now."""
    found = [each for each in _visible_actions(reader, NO_FILTERS, ErasureRequested) if each.entry == erasure]
    if not found:
        raise NotFound(f"there is no erasure {erasure} in the list of erasures")
    action, [row] = found[0].act, _erasure_rows(reader, found)
    issued = next(
        (each for each in reader.ledger.admin_actions(ErasureReceipt) if each.act.erasure == erasure), None
    )
    progress, purge = read_progress(reader, action.purge), control(reader, action.purge)
    with reader.ledger.database.reading() as connection:
        purges = [
            e.entry for e in active.open_purges(connection) if {*e.act.aim.holders} & {*action.aim.holders}
        ]
    state = least_advanced_state(progress)
    figures = [
        *(Figure.of(column, row)._replace(detail=column.detail) for column in _ERASURES),
        Figure(
            "receipt_entry",
            "Receipt's audit entry",
            issued and issued.entry,
            "id",
            "Its number in the audit trail.",
        ),
        Figure(
            "engines",
            "Engines now",
            status_label(progress, row["found"]),
            "text",
            "The state of the server (replica) that is furthest behind.",
        ),
        Figure(
            "engines_done",
            "Engines done",
            state in DONE_STATES and action.purge not in purges,
            "flag",
            detail=True,
        ),
        Figure(
            "pending_then", "Servers not done when it was issued", issued and len(issued.act.pending), "count"
        ),
    ]
    if not row["found"]:
        figures = [each._replace(detail=each.detail or each.key in _RECEIPT_ONLY) for each in figures]
    remains = _remaining_data(reader, issued.act, progress, purges) if issued and row["found"] else ()
    rows = [dict(zip(("place", "what", "until"), each, strict=True)) for each in remains]
    tables = [
        Table(
            "remains",
            "What remains",
            _REMAINS,
            rows,
            "Whatever is held under the right id."
            if issued
            else "This erasure is unfinished, so all of the data may remain.",
        ),
        purge.table("replicas"),
    ]
    notes = [] if issued else ["This erasure was interrupted. Finish it, or erase the same id again."]
    if not row["found"]:
        notes.insert(
            0, f"{NOTHING_MATCHES}, so nothing was erased: the id is new, mistyped, or was erased before."
        )
    for each in reader.ledger.admin_actions(LinkDestroyed):
        if each.act.erasure == erasure:
            notes += [
                f"Reuse was paused for them (pause {switch}); that pause has ended."
                for switch in each.act.switches_ended
            ]
    title = (
        f"Receipt of erasure {erasure}" if row["found"] else f"Erasure {erasure}: {NOTHING_MATCHES.lower()}"
    )
    covered = structs.replace(purge.coverage, entities=(action.aim.entity,) if action.aim.entity else ())
    return Report(
        title,
        covered,
        figures,
        tables,
        notes,
        subject={"Erasure of": row["target"]},
        introduction=_INTRODUCTION,
    )


def _remaining_data(
    reader: LedgerReader, issued: ErasureReceipt, progress: Sequence[ReplicaProgress], purges: Sequence[int]
) -> Iterator[tuple[str, str, str]]:
    events = "Records with a coded form of their id, and their requests' ids"
    for engine, replica, status in dict.fromkeys(
        (each.engine, each.replica, status_label([each], True))
        for each in progress
        if each.state not in DONE_STATES
    ):
        until = "It reports the data deleted, or its memory and storage are emptied."
        yield "Engine", f"Cached data may be on {engine}, server {replica}: {status.lower()}.", until
    for left in leftovers(progress):
        yield left.place, left.what, f"{left.until.capitalize()}."
    for purge in purges:
        what = f"Purge {purge}, the order to delete, holds a coded form of their id for the engines."
        yield "Open purge", what, "Every engine that enforces the policy has reported that it is done."
    if documents := _count_linked_documents(reader, issued.aim.people):
        what = (
            f"Documents about them, or sent by them alone, that keep their ids: {documents:,}. "
            "Whoever knows such an id can find their records."
        )
        yield "Their documents", what, "Each of those documents is erased too."
    if issued.kafka or any(log not in ("admin", "local") for log in reader.sizes):
        yield "Message queue (Kafka)", f"{events}, and earlier orders to engines.", "They expire there."
    waiting = f"{events}, on the engines' machines. This machine held {issued.spool_bytes:,} bytes of them."
    yield "Records not yet delivered", waiting, "They are delivered to the ledger."
    if issued.set_aside:
        kept = f"{issued.set_aside:,} records that could not be processed were kept, and may name them."
        yield "Records set aside", kept, "An engineer retries or drops them."
    yield "Backups", "The link, in earlier backups and copies.", "They expire. A restore erases it again."
    if not reader.ledger.database.embedded:
        what = "The link, in the database's recovery log and its archives."
        yield "Database (PostgreSQL)", what, "The database overwrites them."
    copies = "Their requests' ids, and fingerprints of what they sent."
    yield "Report data on our other machines", copies, "That machine next reads the ledger."
    yield "Exported files", "Any extract or report that was saved.", "Its holder deletes it."
    marker = (
        "A coded marker that keeps late records from being linked to them again. Someone with the database, "
        "its secret key and their id could confirm the erasure and its time, and match it to this receipt."
    )
    yield "Erasure marker", marker, "Permanently."
    days = reader.policies.at(reader.now).policy.ledger.expire_after_days
    until = "Permanently." if days is None else f"They expire, {days:,} days after they were received."
    yield (
        "The ledger",
        "Times, sizes and labels, under a random reference that no longer leads to them.",
        until,
    )


def _count_linked_documents(reader: LedgerReader, people: Sequence[str]) -> int:
    if not people:
        return 0
    found = reader.rows(
        """SELECT document FROM (
            SELECT document, person, subjects FROM segments
            UNION ALL SELECT document, person, subjects FROM stores
        ) WHERE document IS NOT NULL GROUP BY document
        HAVING bool_or(list_has_any(subjects, $people::VARCHAR[]))
            OR bool_and(coalesce(list_contains($people::VARCHAR[], person), false))""",
        people=list(people),
    )
    with reader.ledger.database.reading() as connection:
        return len(vault.by_handle(connection, [row["document"] for row in found]))


def _visible_actions(reader: LedgerReader, filters: Filters, kind: type[Any]) -> list[RecordedAction[Any]]:
    """Returns the actions of one kind that pass the viewer's limit and the entity filter, newest first."""
    limits = [each for each in (reader.viewer.entities, filters.entities or None) if each is not None]
    return [
        e
        for e in reversed(reader.ledger.admin_actions(kind))
        if all(e.act.aim.entity in each for each in limits)
    ]


def _action_rows(reader: LedgerReader, recorded: Sequence[RecordedAction[Any]]) -> list[dict[str, Any]]:
    names = entity_names(reader.policies)
    return [
        {"entry": entry, "at_ms": at, "author": author, "target": describe_target(action.aim, names)}
        for entry, at, author, action in recorded
    ]


def _erasure_rows(
    reader: LedgerReader, requested: Sequence[RecordedAction[ErasureRequested]]
) -> list[dict[str, Any]]:
    destroyed = {each.act.erasure: each.at for each in reader.ledger.admin_actions(LinkDestroyed)}
    finished = {each.act.erasure for each in reader.ledger.admin_actions(ErasureReceipt)}
    # Version 0.1.0 also recorded an id as known if only a hold or a control had named it.
    matcher = TargetMatcher(reader, [each.act.aim for each in requested])
    has_expiry = bool(reader.snapshot.expiry.sizes)  # The traffic that it matched may be gone.

    def progress(erasure: int, found: bool) -> dict[str, Any]:
        if erasure in finished:
            step = "Receipt issued" if found else NOTHING_MATCHES
        elif found:
            step = "Link destroyed" if erasure in destroyed else "Ordered"
        else:
            step = f"Ordered, {NOTHING_MATCHES.lower()}"
        destroyed_ms = destroyed.get(erasure) if found else None
        return {"found": found, "step": step, "destroyed_ms": destroyed_ms, "finished": erasure in finished}

    return [
        row
        | {"erasure": each.entry, "purge": each.act.purge}
        | progress(each.entry, (has_expiry and each.act.known) or matcher.matches(each.act.aim))
        for each, row in zip(requested, _action_rows(reader, requested), strict=True)
    ]


def _unknown_person_label(row: dict[str, Any]) -> str:
    return f"{row['target']}, a person who was not found"
