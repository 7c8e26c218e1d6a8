"""Loads the newest requests that engines served, with the fingerprints that stand for their text."""

import json
from collections import defaultdict
from typing import Any, NamedTuple

from cacheledger.core.errors import BadInput
from cacheledger.core.scopes import Identity, Scope, Sensitivity
from ledger.analytics.reader import Filters, LedgerReader

MAX_SPANS = 2_000_000

_ENGINE_HITS = "FROM hits WHERE {} AND provider IS NULL AND cached_tokens IS NOT NULL"
_WITH_CHOSEN = """
WITH chosen AS MATERIALIZED ({served} AND at_ms >= $since ORDER BY at_ms DESC, request DESC LIMIT $limit)
"""


class RecordedSegment(NamedTuple):
    """A segment of a recorded request's prompt, or its output."""

    tokens: int
    fingerprint: str | None
    scope: Scope
    sensitivity: Sensitivity
    owner: str | None


class RecordedRequest(NamedTuple):
    request: str
    at: int
    engine: str
    boot: str
    """Each boot is modelled as one replica's cache, starting empty."""
    model: str
    reuse_key: str
    identity: Identity
    prompt_tokens: int
    cached_tokens: int
    output_tokens: int
    out_of_scope_tokens: int
    segments: list[RecordedSegment]
    """Their tokens add up to the prompt."""
    output_fingerprint: str | None
    writer: str | None
    """The request that computed the last tokens that this one reused."""
    common_tokens: int
    """The length of the prefix that the engine found this request to share with `writer`."""


def check_span_limit(spans: int) -> None:
    """Bounds the report's memory, which grows with the number of spans."""
    if spans > MAX_SPANS:
        raise BadInput(f"these requests split into more than {MAX_SPANS:,} spans; ask for fewer requests")


def load_newest_requests(
    reader: LedgerReader, filters: Filters, limit: int
) -> tuple[list[RecordedRequest], int]:
    """Returns the newest `limit` requests, oldest first, and the number of requests in the period."""
    served = _ENGINE_HITS.format(filters.where("entity"))
    window = reader.row(
        f"""SELECT (SELECT count(*) {served}) AS total, coalesce(min(at_ms), 0) AS since
        FROM (SELECT at_ms {served} ORDER BY at_ms DESC LIMIT $limit)""",
        filters,
        limit=limit,
    )

    def rows(select: str) -> list[dict[str, Any]]:
        return reader.rows(
            _WITH_CHOSEN.format(served=served) + select, filters, limit=limit, since=window["since"]
        )

    chosen_segments = "FROM segments SEMI JOIN chosen USING (log, entry) WHERE at_ms >= $since"
    check_span_limit(rows(f"SELECT count(*) AS spans {chosen_segments}")[0]["spans"])
    segments = defaultdict(list)
    for each in rows(
        f"""SELECT log, entry, segment, tokens, fingerprint, scope, sensitivity, owner
        {chosen_segments} ORDER BY segment"""
    ):
        segments[each["log"], each["entry"]].append(each)
    hits = rows(
        """SELECT log, entry, request, at_ms, engine, boot, model, reuse_key, entity, project, person,
            conversation, turn, api_key, prompt_tokens, cached_tokens, output_tokens, fingerprints, answer,
            outside, last
        FROM chosen LEFT JOIN (
            SELECT log, entry, conversation, turn, fingerprints, answer FROM private WHERE at_ms >= $since
        ) USING (log, entry) LEFT JOIN (
            SELECT request, sum(tokens) FILTER (out_of_scope) AS outside,
                max({'segment': segment, 'end': start + tokens, 'writer': writer})
                    FILTER (writer IS NOT NULL) AS last
            FROM reuses SEMI JOIN chosen USING (request) WHERE at_ms >= $since GROUP BY request
        ) USING (request) ORDER BY at_ms, request"""
    )
    return [_build_request(each, segments[each["log"], each["entry"]]) for each in hits], window["total"]


def _build_request(hit: dict[str, Any], rows: list[dict[str, Any]]) -> RecordedRequest:
    private, remaining, segments = dict(enumerate(hit["fingerprints"] or ())), hit["prompt_tokens"], []
    for each in rows:
        fingerprint = each["fingerprint"] or private.get(each["segment"])
        segments.append(
            RecordedSegment(
                min(each["tokens"], remaining), fingerprint, each["scope"], each["sensitivity"], each["owner"]
            )
        )
        remaining -= segments[-1].tokens
    if remaining or not segments:
        segments.append(RecordedSegment(remaining, None, "entity", "confidential", hit["entity"]))
    last = hit["last"] or {"segment": 0, "end": 0, "writer": None}
    # Tool schemas are text in the prompt, so the text before them can still be shared.
    key = {name: value for name, value in json.loads(hit["reuse_key"] or "{}").items() if name != "tools"}
    return RecordedRequest(
        hit["request"],
        hit["at_ms"],
        hit["engine"],
        hit["boot"],
        hit["model"],
        json.dumps(key, sort_keys=True),
        Identity(*(hit[name] for name in ("entity", "project", "person", "conversation", "turn", "api_key"))),
        hit["prompt_tokens"],
        min(hit["cached_tokens"], hit["prompt_tokens"]),
        hit["output_tokens"],
        hit["outside"] or 0,
        segments,
        hit["answer"],
        last["writer"],
        min(
            sum(segment.tokens for segment in segments[: last["segment"]]) + last["end"], hit["prompt_tokens"]
        ),
    )
