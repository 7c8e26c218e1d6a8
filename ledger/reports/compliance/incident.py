"""Incident scope: who else was served the cached state of a document, a person or a request."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from cacheledger.core.errors import BadInput
from cacheledger.core.times import format_instant
from ledger.access import Principal
from ledger.analytics.coverage import Coverage, coverage
from ledger.analytics.lake.scans import HistoryScan
from ledger.analytics.reader import NO_FILTERS, Filters, LedgerReader
from ledger.reports import columns
from ledger.reports.compliance.history_scans import subject_history
from ledger.reports.engineering.lineage import lineage
from ledger.reports.model import FIRST_PAGE, Column, Figure, Page, Report, Table
from ledger.services.controls.subjects import SubjectKind, linked_handles
from ledger.services.privacy.lookups import LookUp, look_up


class IncidentSubject(NamedTuple):
    kind: Literal["document", "person", "request"]
    handles: Sequence[str]
    """Empty if the ledger does not know the id."""
    near_miss: str | None = None


_APPLICATION_SEGMENT = "type IN ('template', 'system', 'tools')"
_SUBJECT_CONDITIONS = {
    "document": ["document IN ({handles})"],
    "person": [
        "{about}",
        # A project's handbook is not a person's state, even if their request was the first to compute it.
        f"""person IN ({{handles}})
            AND NOT (({_APPLICATION_SEGMENT} OR type = 'document') AND scope IN ('entity', 'project'))""",
    ],
    "request": ["{by} IN ({handles}) AND scope <> 'public'"],
}
"""A segment that meets any one condition is the subject's. Unlike an OR, each is applied during the scan."""
_SELF_REUSE_COLUMN = {"document": "NULL", "person": "consumer_person", "request": "request"}
_EXPOSURE_PATHS = {
    "direct": "their request reused the cached data itself.",
    "longer_prefix": "it reused what came after this data in the same prompt, and so depends on it.",
    "same_content": "it reused an identical copy, which another request had cached.",
    "writer_unknown": "it reused data of unknown origin, on a server that held this data or may have.",
}

_EVIDENCE = Column("evidence", "How sure", "text", "Confirmed by a recorded reuse, or only possible.")
_USER = Column(
    "consumer_person", "Recipient's user", "id", "The random reference (handle) that stands for the user."
)
_RECIPIENT = (_EVIDENCE, columns.RECIPIENT, _USER, columns.ENGINE, columns.REPLICA)
SERVED_COLUMNS = (
    *_RECIPIENT,
    *columns.as_details(columns.ENGINE_PLACE, columns.RECIPIENT_PLACE),
    Column("requests", "Requests", "count"),
    columns.TOKENS,
    Column("violations", "Violations", "count", "Requests whose reuse broke the policy of its day."),
    *columns.FIRST_AND_LAST,
)
_ENTRIES = (
    columns.AT,
    _EVIDENCE,
    Column("via", "Linked by", "text", "How the reuse is linked to the subject. The notes explain each way."),
    columns.RECIPIENT,
    columns.REQUEST,
    columns.TOKENS,
    Column("violation", "Violation", "flag", "Whether the reuse broke the policy then in force."),
    columns.ENTRY,
    *columns.as_details(_USER, columns.WRITER, columns.ENGINE, columns.REPLICA, columns.TIER, columns.LOG),
)
_STORAGE_COLUMNS = (
    columns.ENGINE,
    columns.REPLICA,
    columns.ENGINE_PLACE,
    columns.TIER,
    Column(
        "tokens",
        "Stored",
        "tokens",
        "Includes what followed it in each prompt, and what has since left the cache.",
    ),
    *columns.FIRST_AND_LAST,
)
_UNOBSERVED = (
    columns.ENGINE,
    columns.REPLICA,
    Column("held", "Held the data", "flag", "Whether that server is known to have stored it by then."),
    Column("since_ms", "From", "time"),
    Column("until_ms", "Until", "time"),
    Column("explanation", "What is missing"),
)


def incident_report(
    reader: LedgerReader,
    principal: Principal,
    filters: Filters,
    page: Page,
    document: str | None = None,
    person: str | None = None,
    request: str | None = None,
    entity: str | None = None,
    found: LookUp | None = None,
    violations: bool = False,
) -> Report:
    """Returns the incident scope of the one subject that is given. Without `found` it looks that up."""
    ids = {"document": document, "person": person, "request": request}
    given = [(kind, outside_id) for kind, outside_id in ids.items() if outside_id is not None]
    if len(given) != 1:
        raise BadInput("name one document, one person or one request")
    [(kind, outside_id)] = given
    if found is None or kind == "request":
        subject = find_subject(reader, principal, kind, outside_id, entity or "")
    else:
        reader.viewer.check(entity)
        subject = IncidentSubject("person" if kind == "person" else "document", *found)
    return replace(
        incident_scope(reader, subject, filters, page, violations),
        subject={
            kind.capitalize(): _request_name(reader, subject) if kind == "request" else outside_id.strip()
        },
        resolved={"found": LookUp(tuple(subject.handles), subject.near_miss)},
    )


def _request_name(reader: LedgerReader, subject: IncidentSubject) -> str:
    [handle] = subject.handles
    sql = "SELECT request_id FROM private WHERE request = $handle AND request_id IS NOT NULL LIMIT 1"
    rows = reader.rows(sql, handle=handle)
    return f"{rows[0]['request_id']} (reference {handle})" if rows else handle


def find_subject(
    reader: LedgerReader, principal: Principal, kind: str, outside_id: str, entity: str = ""
) -> IncidentSubject:
    """Looks up a document, person or request. Each look-up of a person is recorded.

    A request needs no entity, since its id is searched among those that the reader's viewer may see.
    """
    if kind == "request":
        return IncidentSubject("request", (lineage(reader, outside_id, Page(1, 1)).value("request"),))
    if not entity:
        raise BadInput(f"name the entity too: a {kind}'s id is only unique within its entity")
    subject: SubjectKind = "person" if kind == "person" else "document"
    found = look_up(reader.ledger, principal, subject, entity, outside_id, purpose="incident scope")
    return IncidentSubject(subject, found.handles, found.near_miss)


def without_erased(reader: LedgerReader, subject: IncidentSubject) -> IncidentSubject:
    """The subject as a look-up would find it now, since it may have been erased after it was found."""
    if subject.kind == "request":
        return subject
    return subject._replace(handles=linked_handles(reader.ledger, subject.handles))


def incident_scope(
    reader: LedgerReader,
    subject: IncidentSubject,
    filters: Filters = NO_FILTERS,
    page: Page = FIRST_PAGE,
    violations: bool = False,
) -> Report:
    """The filters select reuses. The state itself is followed from whenever it was written."""
    subject = without_erased(reader, subject)
    named = columns.in_list_sql(subject.handles)[1]
    scan, sources = HistoryScan(reader), _sources_sql(subject)
    with subject_history(
        scan,
        filters,
        _SUBJECT_CONDITIONS[subject.kind],
        subject.handles,
        lambda query: reader.rows(f"{sources} {query}", NO_FILTERS, **named),
    ):
        found = reader.row(
            _scope_query(subject, filters, violations), filters, **named, size=page.size, skipped=page.offset
        )
    served, entries, places = (found[key] or [] for key in ("served", "entries", "places"))
    covered = coverage(reader, filters)
    gaps = _coverage_gap_rows(covered, places, reader.snapshot.expiry.before)
    figures = [
        Figure(
            "confirmed_requests",
            "Requests that reused it",
            found["confirmed"],
            "count",
            "Confirmed by a recorded reuse.",
        ),
        Figure(
            "possible_requests",
            "Others that may have",
            found["possible"],
            "count",
            "Possible, but not confirmed.",
        ),
        Figure(
            "unobserved_spans",
            "Gaps in the records",
            len(gaps),
            "count",
            "Coverage gaps: periods in which events are missing.",
        ),
        Figure("found", "Found in the records", bool(subject.handles), "flag", detail=bool(subject.handles)),
    ]
    unknown = f"The ledger knows no such {subject.kind}: check the id, or it may have been erased."
    empty, nowhere = (
        covered.empty_message(what) if subject.handles else unknown
        for what in ("reuses by others", "cached copies")
    )
    tables = [
        Table("served", "Who was served it", SERVED_COLUMNS, served, empty),
        Table("places", "Where it was stored", _STORAGE_COLUMNS, places, nowhere),
        Table("unobserved", "Gaps in the records", _UNOBSERVED, gaps, "No events are known to be missing."),
        Table(
            "entries",
            "Each reuse, newest first",
            _ENTRIES,
            entries,
            empty,
            page,
            found["total"],
            violations={"violations": True},
        ),
    ]
    notes = [
        f"{via.replace('_', ' ').capitalize()}: {words}"
        for via, words in _EXPOSURE_PATHS.items()
        if via in (found["routes"] or ())
    ]
    notes.append("A reuse hands over no text. It confirms that the recipient's prompt held the same words.")
    warnings = [] if subject.handles else [unknown]
    if subject.near_miss:
        warnings.append(f"Near miss: {subject.near_miss}.")
    if reader.viewer.entities is not None:
        notes.append("Copies that other entities computed for themselves are not followed in this view.")
    return Report(
        f"Incident scope of a {subject.kind}",
        covered,
        figures,
        tables,
        [*warnings, *notes, *scan.notes],
        file_warnings=warnings,
    )


def _subject_conditions(subject: IncidentSubject, by: str) -> list[str]:
    handles, named = columns.in_list_sql(subject.handles)
    about = columns.has_subject_sql(named)
    return [each.format(handles=handles, about=about, by=by) for each in _SUBJECT_CONDITIONS[subject.kind]]


def _sources_sql(subject: IncidentSubject) -> str:
    """A WITH clause: `sources` has the requests that computed the state, and `held` where it was stored."""

    def select_subject(selected: str, table: str, by: str) -> str:
        conditions = _subject_conditions(subject, by)
        return " UNION ALL ".join(f"SELECT {selected} FROM {table} WHERE {each}" for each in conditions)

    sent_columns = f"log, entry, request, segment, {_APPLICATION_SEGMENT} AS supplied"
    return f"""
    WITH sent AS MATERIALIZED (
        {select_subject(sent_columns, "segments", "request")}
    ), subject_writers AS MATERIALIZED (
        -- Stores and reuses count too, since a hit may be lost or still to come.
        SELECT writer, min(segment) AS since FROM (
            SELECT request AS writer, segment FROM sent
            UNION ALL {select_subject("writer, segment", "stores", "writer")}
            UNION ALL {select_subject("writer, writer_segment", "reuses", "writer")})
        WHERE writer IS NOT NULL GROUP BY writer
    ), subject_fingerprints AS MATERIALIZED (
        SELECT DISTINCT fingerprints[segment + 1] AS digest FROM private JOIN sent USING (log, entry)
        WHERE NOT supplied AND digest IS NOT NULL
    ), copies AS MATERIALIZED (
        SELECT request AS writer, min(segment) AS copied FROM (
            SELECT request, unnest(fingerprints) AS digest, unnest(range(len(fingerprints))) AS segment
            FROM private) SEMI JOIN subject_fingerprints USING (digest)
        GROUP BY request
    ), held AS MATERIALIZED (
        SELECT engine, replica, engine_place, tier, sum(tokens)::BIGINT AS tokens,
            min(at_ms) AS first_ms, max(at_ms) AS last_ms
        FROM stores JOIN subject_writers USING (writer) WHERE segment >= since GROUP BY ALL
    ), sources AS MATERIALIZED (
        SELECT *, least(since, copied) AS earliest FROM subject_writers FULL JOIN copies USING (writer)
    )"""


def _scope_query(subject: IncidentSubject, filters: Filters, violations: bool) -> str:
    handles = columns.in_list_sql(subject.handles)[0]
    is_direct = " OR ".join(f"({each})" for each in _subject_conditions(subject, "writer"))
    is_self_reuse = f"coalesce({_SELF_REUSE_COLUMN[subject.kind]} IN ({handles}), false)"
    recipient = ", ".join(column.key for column in _RECIPIENT)
    return f"""{_sources_sql(subject)}, followed AS (
        SELECT * EXCLUDE (since, copied), CASE WHEN {is_direct} THEN 'direct'
            WHEN writer_segment >= since THEN 'longer_prefix'
            WHEN writer_segment >= copied THEN 'same_content' END AS via
        FROM (
            SELECT r.*, since, copied FROM reuses r JOIN sources s
                ON r.writer = s.writer AND writer_segment >= earliest
            UNION ALL SELECT r.*, since, copied FROM reuses r JOIN sources USING (writer)
            WHERE writer_segment IS NULL) r
        UNION ALL
        SELECT r.*, 'writer_unknown' FROM (FROM reuses WHERE writer IS NULL) r WHERE (
            request IN (SELECT writer FROM sources)
            OR EXISTS (FROM held h WHERE (h.engine, h.replica) = (r.engine, r.replica) AND first_ms <= at_ms))
    ), reached AS MATERIALIZED (
        SELECT {", ".join(column.key for column in _ENTRIES if column != _EVIDENCE)},
            engine_place, consumer_place,
            if(via IN ('direct', 'longer_prefix'), 'confirmed', 'possible') AS evidence
        FROM followed WHERE via IS NOT NULL AND {filters.where(*columns.PARTIES)} AND NOT {is_self_reuse}
            {"AND violation" if violations else ""}
    )
    SELECT count(*) AS total, list(DISTINCT via) AS routes,
        count(DISTINCT request) FILTER (evidence = 'confirmed') AS confirmed,
        count(DISTINCT request) - confirmed AS possible,
        (SELECT list(h ORDER BY first_ms, engine, replica, tier) FROM held h) AS places,
        (SELECT list(g ORDER BY evidence, violations DESC, first_ms, {recipient}) FROM (
            SELECT {recipient}, max(engine_place) AS engine_place, max(consumer_place) AS consumer_place,
                count(DISTINCT request) AS requests, sum(tokens)::BIGINT AS tokens,
                count(DISTINCT request) FILTER (violation) AS violations,
                min(at_ms) AS first_ms, max(at_ms) AS last_ms
            FROM reached GROUP BY {recipient}) g) AS served,
        (SELECT list(e ORDER BY at_ms DESC, log, entry DESC) FROM (
            FROM reached ORDER BY at_ms DESC, log, entry DESC LIMIT $size OFFSET $skipped) e) AS entries
    FROM reached"""


def _coverage_gap_rows(
    covered: Coverage, places: list[dict[str, Any]], expired_before: int
) -> list[dict[str, Any]]:
    """Every coverage gap counts, since one may hide the store as well as the reuse. So does expired time."""
    rows: list[dict[str, Any]] = []
    if expired_before:
        expired = f"Entries received before {format_instant(expired_before)} have expired."
        known = {"held": False, "until_ms": expired_before, "explanation": expired}
        rows.append({column.key: known.get(column.key) for column in _UNOBSERVED})
    for gap in covered.holes:
        here = [each for each in places if (each["engine"], each["replica"]) == (gap.engine, gap.replica)]
        held = any(gap.until is None or each["first_ms"] <= gap.until for each in here)
        values = (gap.engine, gap.replica, held, gap.since, gap.until, gap.explanation)
        rows.append({column.key: value for column, value in zip(_UNOBSERVED, values, strict=True)})
    return sorted(rows, key=lambda row: not row["held"])
