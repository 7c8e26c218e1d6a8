"""A request's lineage: its segments, who computed each one, and who reused them later."""

from bisect import bisect_left, bisect_right
from itertools import accumulate
from typing import Any

from cacheledger.core.times import HOUR_MS, Period
from ledger.analytics.coverage import coverage
from ledger.analytics.reader import Filters, LedgerReader
from ledger.reports import columns
from ledger.reports.descriptions import explain_finding
from ledger.reports.engineering.application_records import application_record_tables
from ledger.reports.engineering.decisions import (
    NEAR_ADMISSION,
    decision_table,
    find_decision,
    missing_ids_table,
    reuse_key_changes_table,
)
from ledger.reports.engineering.miss_causes import PromptFingerprints
from ledger.reports.engineering.misses import request_misses_table
from ledger.reports.engineering.request_lookup import TraceMatch, find_request, trace_requests
from ledger.reports.model import FIRST_PAGE, Column, Figure, Page, Report, Table

_REQUEST = (
    columns.REQUEST,
    Column("request_id", "Request id", "id", "The id that the caller saw, unless it has been erased.", True),
    Column(
        "trace_id",
        "Trace id",
        "id",
        "The W3C trace id that the caller sent, unless it has been erased.",
        detail=True,
    ),
    columns.AT,
    Column("entity", "Entity", "text", "The entity that sent the request."),
    Column("project", "Project", "text", "The project that the caller's context named.", detail=True),
    Column("agent", "Agent", "text", "The agent that the caller's context named.", detail=True),
    Column("model", "Model"),
    columns.ENGINE,
    columns.REPLICA,
    Column("status", "Status"),
    Column("outcome", "Decision", "text", "How much an enforcing engine let be cached.", True),
    Column(
        "controls_version",
        "Controls version",
        "id",
        "The version of the pauses and purges that the engine applied.",
        detail=True,
    ),
    Column("prompt_tokens", "Prompt tokens", "tokens", "Cached tokens included."),
    Column("cached_tokens", "Cached tokens", "tokens", "As the engine reported them."),
    Column("output_tokens", "Output tokens", "tokens", "The tokens that the model generated."),
    columns.LOG,
    columns.ENTRY,
)
_SEGMENTS = (
    columns.SEGMENT,
    columns.TYPE,
    columns.OWNER,
    columns.SENSITIVITY,
    columns.SCOPE,
    columns.TOKENS,
    Column("reused", "Reused", "tokens", "Served from cache."),
    Column("computed", "Computed", "tokens", "Computed for this request."),
)
_RECEIPT = (
    columns.SEGMENT,
    columns.TYPE,
    columns.OWNER,
    Column("document", "Document", "id", "The ledger's reference for it (its handle)."),
    Column("version", "Version", "id", "A keyed digest of the version that the application declared."),
    Column("fingerprint", "Fingerprint", "id", "A keyed digest of the segment's own tokens."),
)
_REUSE = (columns.TOKENS, columns.TIER, *columns.as_details(columns.LOG, columns.ENTRY))
_FLAGS = (
    Column("violation", "Violation", "flag", "Whether the reuse broke the policy then in force."),
    Column("undecided", "Undecided", "flag", "Whether information needed for a verdict is missing."),
)
_SOURCES = (
    columns.SEGMENT,
    columns.WRITER,
    columns.WRITER_ENTITY,
    columns.OWNER,
    Column("written_ms", "Computed at", "time"),
    *_FLAGS,
    *_REUSE,
)
_LATER_REUSES = (
    Column("writer_segment", "Segment", "id", "The segment of this request that was reused."),
    columns.AT,
    columns.REQUEST,
    columns.RECIPIENT,
    *_FLAGS,
    *_REUSE,
)
_REUSERS = (
    _LATER_REUSES[0],
    columns.RECIPIENT,
    Column("reuses", "Times reused", "count"),
    columns.TOKENS,
    Column("violations", "Violations", "count", "The reuses that broke the policy then in force."),
    Column("undecided_reuses", "Undecided", "count", "The reuses for which a verdict lacks information."),
    *columns.FIRST_AND_LAST,
    Column("request", "Example", "id", "The newest violation, or else the newest request."),
)
_EVICTIONS = (
    columns.SEGMENT,
    columns.AT,
    Column("cause", "Cause", "text", "Memory pressure, a flush, expiry, a purge or a restart."),
    Column("displaced_by", "Displaced by", "text", "The entity whose request needed the room."),
    *_REUSE,
)
_FINDINGS = (
    columns.SEGMENT,
    Column("code", "Finding", "text", "A stable code for the rule."),
    Column("certainty", "Verdict", "text", "A violation, or unknown where a fact is missing."),
    Column("outcome", "Outcome", "text", "Detected after it happened, or prevented."),
    columns.POLICY,
    columns.ENTRY,
)


def lineage(reader: LedgerReader, request_id: str, page: Page = FIRST_PAGE) -> Report:
    """Takes the caller's request id, a trace id, or the ledger's handle. Only `consumers` is paged.

    For a trace of several requests, the report has the one table `requests`, which lists them.
    """
    hit = find_request(reader, request_id.strip())
    if isinstance(hit, TraceMatch):
        return trace_requests(reader, hit, page)
    hit = dict.fromkeys(column.key for column in _REQUEST) | hit
    # A request's own events are dated at its admission, and nothing can reuse it before then.
    own = "request = $request AND at_ms = $admitted"
    after = "writer = $request AND at_ms >= $admitted"
    admitted = hit["at_ms"]
    values = {"request": hit["request"], "admitted": admitted}

    def rows(selected: tuple[Column, ...], source: str) -> list[dict[str, Any]]:
        return reader.rows(f"SELECT {', '.join(column.key for column in selected)} FROM {source}", **values)

    with reader.scan_between(admitted, admitted):
        segments = reader.rows(
            f"""SELECT segment, type, owner, sensitivity, scope, tokens, cached AS reused,
                tokens - cached AS computed, document, fingerprint, missing_ids
            FROM segments WHERE {own} ORDER BY segment""",
            **values,
        )
        sources = rows(_SOURCES, f"reuses WHERE {own} ORDER BY segment, start")
    if hit["cached_tokens"] is None:
        segments = [row | {"reused": None, "computed": None} for row in segments]
    with reader.scan_between(admitted - HOUR_MS):
        evictions = rows(_EVICTIONS, f"evictions WHERE {after} ORDER BY at_ms, entry")
        found = rows(
            _FINDINGS,
            f"""findings WHERE (request = $request AND {NEAR_ADMISSION}) OR ({after} AND kind = 'store')
            ORDER BY entry, code""",
        )
        reusers = _reusers(reader, after, values)
        later_reuses, total = _later_reuses(reader, page, after, values)
    decision = find_decision(reader, hit)
    hit |= {key: decision and decision[key] for key in ("outcome", "controls_version")}
    covered = coverage(reader, Filters(Period(admitted), zone=reader.zone))

    def empty_message(what: str) -> str:
        if covered.complete:
            return f"No {what} are recorded for this request."
        return f"Incomplete: events are missing since this request, so {what} cannot be ruled out."

    receipt = _receipt_table(hit, segments)
    tables = [
        Table("segments", "Segments", _SEGMENTS, segments, "The prompt's segments were not reported."),
        request_misses_table(
            reader, hit["request"], PromptFingerprints(admitted, [row["fingerprint"] for row in receipt.rows])
        ),
        receipt,
        decision_table(decision, segments),
        missing_ids_table(segments),
        reuse_key_changes_table(reader, hit),
        Table("sources", "Reused from", _SOURCES, sources, "No reuse is recorded for this request."),
        Table("reusers", "Later reuse in total", _REUSERS, reusers, empty_message("later reuses")),
        Table(
            "consumers",
            "Reused later by",
            _LATER_REUSES,
            later_reuses,
            empty_message("later reuses"),
            page,
            total,
        ),
        Table("evictions", "Evictions", _EVICTIONS, evictions, empty_message("evictions")),
        Table(
            "findings",
            "Findings",
            (*_FINDINGS, Column("explanation", "Explanation")),
            [row | {"explanation": explain_finding(row)} for row in found],
            empty_message("findings"),
        ),
        *application_record_tables(reader, hit),
    ]
    return Report("Lineage", covered, [Figure.of(column, hit) for column in _REQUEST], tables)


def _reusers(reader: LedgerReader, after: str, values: dict[str, Any]) -> list[dict[str, Any]]:
    """Sums every later reuse by segment and recipient. In each segment, the worst comes first."""
    return reader.rows(
        f"""SELECT writer_segment, consumer, count(*) AS reuses, sum(tokens) AS tokens,
            count(*) FILTER (violation) AS violations, count(*) FILTER (undecided) AS undecided_reuses,
            min(at_ms) AS first_ms, max(at_ms) AS last_ms,
            arg_max(request, (violation, undecided, at_ms, request)) AS request
        FROM reuses WHERE {after} GROUP BY writer_segment, consumer
        ORDER BY writer_segment, violations DESC, undecided_reuses DESC, reuses DESC, consumer""",
        **values,
    )


def _later_reuses(
    reader: LedgerReader, page: Page, after: str, values: dict[str, Any]
) -> tuple[list[dict[str, Any]], int]:
    """Returns one page of reuses and their total. Hourly counts narrow the scan to the page's hours."""
    hours = reader.rows(
        f"""SELECT count(*) AS reuses, min(at_ms) AS first_ms, max(at_ms) AS last_ms FROM reuses
        WHERE {after} GROUP BY at_ms // {HOUR_MS} ORDER BY first_ms DESC""",
        **values,
    )
    newer = [0, *accumulate(hour["reuses"] for hour in hours)]
    if newer[-1] <= page.offset:
        return [], newer[-1]
    top = bisect_right(newer, page.offset) - 1
    bottom = min(bisect_left(newer, page.offset + page.size), len(hours)) - 1
    first, last = hours[bottom]["first_ms"], hours[top]["last_ms"]
    keys = ", ".join(column.key for column in _LATER_REUSES)
    with reader.scan_between(first, last):
        rows = reader.rows(
            f"""SELECT {keys} FROM reuses WHERE writer = $request AND at_ms BETWEEN {first} AND {last}
            ORDER BY at_ms DESC, log, entry DESC LIMIT {page.size} OFFSET {page.offset - newer[top]}""",
            **values,
        )
    return rows, newer[-1]


def _receipt_table(hit: dict[str, Any], segments: list[dict[str, Any]]) -> Table:
    """Lists the prompt's sources. A version is shown only to a viewer who may see its document."""
    fingerprints, versions = (dict(enumerate(hit.get(key) or ())) for key in ("fingerprints", "versions"))
    rows = [
        row
        | {
            "fingerprint": row["fingerprint"] or fingerprints.get(row["segment"]),
            "version": row["document"] and versions.get(row["segment"]),
        }
        for row in segments
    ]
    return Table(
        "receipt", "Where each segment came from", _RECEIPT, rows, "The prompt's segments were not reported."
    )
