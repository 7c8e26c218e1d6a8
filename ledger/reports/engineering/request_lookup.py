"""Finds the request, or the trace of requests, that a request id, trace id or handle refers to."""

import re
from base64 import b64decode
from contextlib import suppress
from typing import Any, NamedTuple

from cacheledger.core.errors import BadInput, NotFound
from cacheledger.core.times import Period
from ledger.analytics.coverage import coverage
from ledger.analytics.reader import Filters, LedgerReader
from ledger.reports import columns
from ledger.reports.model import Column, Figure, Page, Report, Table

_MAX_MATCHES_LISTED = 5
_TRACE_ID = re.compile(r"(?:traceparent: *)?(?:[0-9a-f]{2}-)?([0-9a-f]{32})(?:-[0-9a-f]{16}-[0-9a-f]{2})?")
"""A trace id, alone or in its header. Tracing tools also show it in capitals."""
_LITELLM_ID = re.compile(r"litellm:custom_llm_provider:[^;]*;model_id:[^;]*;response_id:(.+)")
_SEALED_COLUMNS = ("request_id", "trace_id", "conversation", "fingerprints", "versions")
_HIT_COLUMNS = """log, entry, at_ms, engine, replica, boot, request, model, entity, project, agent, status,
    prompt_tokens, cached_tokens, output_tokens, reuse_key"""
_COLUMNS = (
    columns.REQUEST,
    Column("request_id", "Request id", "id", "The id that the caller saw, unless it has been erased."),
    columns.AT,
    Column("entity", "Entity", "text", "The entity that sent the request."),
    Column("agent", "Agent", "text", "The agent that the caller's context named."),
    columns.ENGINE,
    Column("prompt_tokens", "Prompt tokens", "tokens", "Cached tokens included."),
    Column("cached_tokens", "Cached tokens", "tokens", "As the engine reported them."),
)


class TraceMatch(NamedTuple):
    id: str
    first_ms: int


def find_request(reader: LedgerReader, wanted: str) -> dict[str, Any] | TraceMatch:
    """Returns the hit with its decrypted fields, a refused request's decision, or a trace of requests.

    A handle takes priority over an external id, so that no caller can make another's request ambiguous.
    For the same reason, an id from a header such as `x-request-id` is tried last.
    """
    if not wanted.isprintable():
        raise BadInput(f"{wanted!r} is not a request id")
    wanted = _unwrap_litellm_id(wanted)
    trace_id = written[1] if (written := _TRACE_ID.fullmatch(wanted.lower())) else wanted
    found = reader.rows(
        "SELECT request, at_ms FROM hits WHERE request = $id LIMIT 1", id=wanted
    ) or reader.rows(
        # Two scans of one column each are quicker than one scan with OR.
        f"""SELECT request, at_ms, bool_and(traced) AS traced FROM (
            SELECT request, at_ms, false AS traced FROM private WHERE request_id = $id
            UNION ALL SELECT request, at_ms, true FROM private WHERE trace_id = $trace_id
        ) GROUP BY ALL ORDER BY at_ms, request LIMIT {_MAX_MATCHES_LISTED + 1}""",
        id=wanted,
        trace_id=trace_id,
    )
    if not found:
        found = reader.rows(
            f"""SELECT request, at_ms, false AS traced FROM private WHERE list_contains(header_ids, $id)
            ORDER BY at_ms, request LIMIT {_MAX_MATCHES_LISTED + 1}""",
            id=wanted,
        )
    if not found:
        refused = "SELECT *, outcome AS status FROM decisions WHERE request = $id AND outcome = 'refused'"
        for decision in reader.rows(refused, id=wanted):
            return decision
        raise NotFound(
            f"no finished request has the id {wanted!r}; it may be running, not yet received, or erased"
        )
    if len(found) > 1:
        # A caller may use the trace id as the request id of the trace's first request.
        if sum(not row["traced"] for row in found) <= 1:
            return TraceMatch(trace_id, found[0]["at_ms"])
        handles = ", ".join(row["request"] for row in found[:_MAX_MATCHES_LISTED])
        more = " and more" if len(found) > _MAX_MATCHES_LISTED else ""
        raise BadInput(f"{wanted!r} names several requests; ask for one by its reference: {handles}{more}")
    this = "request = $request AND at_ms = $at_ms LIMIT 1"
    with reader.scan_between(found[0]["at_ms"], found[0]["at_ms"]):
        sealed = reader.rows(f"SELECT {', '.join(_SEALED_COLUMNS)} FROM private WHERE {this}", **found[0])
        hit = reader.row(f"SELECT {_HIT_COLUMNS} FROM hits WHERE {this}", **found[0])
    return hit | (sealed[0] if sealed else dict.fromkeys(_SEALED_COLUMNS))


def _unwrap_litellm_id(wanted: str) -> str:
    """LiteLLM wraps the engine's id in one of its own when it answers through the Responses API."""
    with suppress(ValueError):
        wrapped = _LITELLM_ID.fullmatch(b64decode(wanted.removeprefix("resp_"), validate=True).decode())
        if wrapped and wrapped[1].isprintable():
            return wrapped[1]
    return wanted


def trace_requests(reader: LedgerReader, trace: TraceMatch, page: Page) -> Report:
    """Lists a trace's requests in order of admission."""
    named = "private WHERE (trace_id = $id OR request_id = $id) AND at_ms >= $first_ms"
    span = reader.row(f"SELECT count(*) AS total, max(at_ms) AS last_ms FROM {named}", **trace._asdict())
    rows = reader.rows(
        f"""SELECT {", ".join(column.key for column in _COLUMNS)}
        FROM (
            SELECT log, entry, request_id FROM {named} AND at_ms <= $last_ms
            ORDER BY at_ms, request LIMIT $size OFFSET $skipped
        ) JOIN (FROM hits WHERE at_ms BETWEEN $first_ms AND $last_ms) USING (log, entry)
        ORDER BY at_ms, request""",
        size=page.size,
        skipped=page.offset,
        **trace._asdict(),
        **span,
    )
    return Report(
        "Trace",
        coverage(reader, Filters(Period(trace.first_ms), zone=reader.zone)),
        [Figure("trace_id", "Trace id", trace.id, "id"), Figure("request_count", "Requests", span["total"])],
        [Table("requests", "Requests of this trace", _COLUMNS, rows, page=page, total_rows=span["total"])],
    )
