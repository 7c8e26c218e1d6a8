"""What an application reported about a request: its outcomes, and the hygiene steps that built its prompt."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from cacheledger.core.application_records import ApplicationRecord, ScoredSegment
from cacheledger.core.times import DAY_MS
from ledger.analytics.reader import LedgerReader
from ledger.reports import columns
from ledger.reports.model import Column, Table

REPORTED_WITHIN_MS = 7 * DAY_MS
_MAX_REPORTING_REQUESTS = 1000

_OUTCOMES = (
    Column("outcome", "Outcome"),
    Column("reported_ms", "Reported at", "time"),
    Column("carrier", "Reported with", "id", "The request whose context carried the report."),
)
_HYGIENE = (
    Column("step", "Step"),
    Column("position", "Position", "id", "Among the segments that the step was given."),
    Column("type", "Type"),
    Column("kept", "Kept", "flag", "Whether the step let the segment into the prompt."),
    Column("why", "Why"),
    Column("shown_in", "Shown in", "id", "The request whose own lineage has the segment's labels."),
)
_CARRIED = (
    columns.AT,
    columns.REQUEST,
    Column("kind", "Reported", "text", "An outcome, or a step that chose what the prompt carried."),
    *_HYGIENE[1:5],
)


def application_record_tables(reader: LedgerReader, hit: Mapping[str, Any]) -> list[Table]:
    """Returns the tables that have rows. Only reports from the request's own entity count."""
    with reader.scan_between(hit["at_ms"], hit["at_ms"] + REPORTED_WITHIN_MS):
        carriers = reader.rows(
            """SELECT request, at_ms, records::VARCHAR AS records FROM private
            WHERE at_ms BETWEEN $admitted AND $until AND entity = $entity AND records IS NOT NULL
                AND (request = $request OR contains(records::VARCHAR, '"about":"' || $id::VARCHAR || '"'))
            ORDER BY at_ms, request LIMIT $most""",
            admitted=hit["at_ms"],
            until=hit["at_ms"] + REPORTED_WITHIN_MS,
            entity=hit["entity"],
            request=hit["request"],
            id=hit["request_id"],
            most=_MAX_REPORTING_REQUESTS,
        )
    outcomes: dict[str, dict[str, Any]] = {}
    steps: dict[str, ApplicationRecord] = {}
    for carrier in carriers:
        for record in msgspec.json.decode(carrier["records"], type=list[ApplicationRecord]):
            about_it = record.about is not None and record.about == hit["request_id"]
            if record.segments and (about_it or carrier["request"] == hit["request"]):
                steps.setdefault(record.id, record)
            elif about_it:
                row = {"outcome": record.kind, "reported_ms": carrier["at_ms"], "carrier": carrier["request"]}
                outcomes.setdefault(record.id, row)
    hygiene = [
        {"step": record.kind, "position": position, "type": each.type, "kept": each.kept}
        | {"why": _describe_hygiene_step(record, each), "shown_in": each.request}
        for record in steps.values()
        for position, each in enumerate(record.segments)
    ]
    tables = [
        Table("outcomes", "Outcomes reported by the application", _OUTCOMES, list(outcomes.values())),
        Table("hygiene", "Hygiene reported by the application", _HYGIENE, hygiene),
    ]
    return [table for table in tables if table.rows]


def records_sent_with(reader: LedgerReader, requests: Sequence[str]) -> Table:
    """Lists what applications reported along with these requests, without naming any other request."""
    carriers = reader.rows(
        """SELECT request, at_ms, records::VARCHAR AS records FROM private
        WHERE records IS NOT NULL AND request IN (SELECT unnest($own::VARCHAR[])) ORDER BY at_ms, request""",
        own=list(requests),
    )
    rows: dict[tuple[str, int], dict[str, Any]] = {}
    for carrier in carriers:
        for record in msgspec.json.decode(carrier["records"], type=list[ApplicationRecord]):
            row = dict.fromkeys(column.key for column in _CARRIED)
            row |= {"at_ms": carrier["at_ms"], "request": carrier["request"], "kind": record.kind}
            segment_rows = [
                row
                | {
                    "position": position,
                    "type": each.type,
                    "kept": each.kept,
                    "why": _describe_hygiene_step(record, each),
                }
                for position, each in enumerate(record.segments)
            ]
            for position, each in enumerate(segment_rows or [row]):
                rows.setdefault((record.id, position), each)
    empty = "No application reported anything with the requests listed."
    return Table("records", "What applications reported", _CARRIED, list(rows.values())[::-1], empty)


def _describe_hygiene_step(record: ApplicationRecord, segment: ScoredSegment) -> str:
    score, limit = segment.score or 0, record.limit or 0
    if record.kind == "relevance":
        return f"Saves {score:.2f} nats a token of the turn; the top {limit:g} are kept"
    if record.kind == "agreement":
        return f"The plan agrees by {score:.2f}; below {limit:g} is quarantined"
    if record.kind == "random_drop":
        return f"Drew {score:.3f} with seed {record.seed}; below {limit:g} is dropped"
    return f"Summarised, so the summary is at least {segment.sensitivity}, as this source is"
