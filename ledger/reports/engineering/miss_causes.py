"""Decides each miss's final cause.

A replica reports a cause from what it has seen itself. The ledger corrects that cause when it saw the same
prefix somewhere the replica could not: on another replica, before a restart, or for another entity.
"""

from typing import Any, NamedTuple, get_args

from cacheledger.core.events import MissCause
from cacheledger.core.scopes import Scope, required_ids
from cacheledger.core.times import Period
from ledger.analytics.newest_requests import start_of_newest_requests
from ledger.analytics.reader import Filters, LedgerReader

LOOKBACK_REQUESTS = 20_000
"""How many earlier requests are searched for one request's prefixes."""
MAX_COMPARED_REQUESTS = 40_000
_MATCHED_SEGMENTS = 4
"""How many of a prefix's last segments are compared to find the prompts that may share it."""

CAUSE_DESCRIPTIONS: dict[MissCause, str] = {
    "first_seen": "No earlier prompt had this text.",
    "changed_prefix": "The text was seen before, but behind another prefix.",
    "reuse_key_changed": "The same prefix was computed under another reuse key.",
    "out_of_scope": "The same prefix was computed for someone with whom it may not be shared.",
    "expired": "Its lifetime had ended.",
    "kill_switch": "Reuse was paused.",
    "evicted": "It was evicted to make room.",
    "flushed": "A flush, a purge or a restart removed it.",
    "never_stored": "It was not allowed into the cache, or had not reached it.",
    "other_replica": "Only another of the engine's servers had computed this prefix.",
    "last_token": "The engine always computes a prompt's last token.",
    "page_rounding": "The engine reuses only whole pages.",
    "log_probabilities": "Tokens whose log-probabilities are asked for are computed again.",
    "unknown": "The evidence does not say.",
}
UNAVOIDABLE_CAUSES = ("first_seen", "last_token", "page_rounding", "log_probabilities", "unknown")

_PROVISIONAL = "cause IN ('first_seen', 'changed_prefix')"
_PREFIX_KEYS = "prefix, boot, entity_key, audience, replica"
_SCOPE_ID_COLUMNS = {
    "entity": "h.entity",
    "project": "h.project",
    "user": "h.person",
    "conversation": "p.conversation",
    "turn": "p.turn",
    "api_key": "h.api_key",
}


def _audience_case(scope: Scope) -> str:
    """Returns an SQL `WHEN` clause that hashes the ids which requests must share within this scope."""
    ids = [_SCOPE_ID_COLUMNS[name] for name in sorted(required_ids(scope))]
    return f"WHEN '{scope}' THEN hash({', '.join(['1', *ids])})"


_AUDIENCE = " ".join(_audience_case(scope) for scope in get_args(Scope) if scope != "none")


class PromptFingerprints(NamedTuple):
    admitted: int
    fingerprints: list[str | None]


class ComparisonWindow(NamedTuple):
    since_ms: int
    until_ms: int

    @property
    def condition(self) -> str:
        return f"at_ms BETWEEN {self.since_ms} AND {self.until_ms}"


def final_causes_sql(chosen: str, among: str) -> str:
    """Returns a query for the misses that meet `chosen`, compared with the requests that meet `among`."""
    # Rows are matched and sorted by 64-bit hashes, which is several times faster than by their text.
    # A request is identified by its entry, since a faulty engine may give many requests the same handle.
    return f"""WITH fingerprinted AS (
            SELECT hash(s.log, s.entry) AS request_key, s.segment, s.at_ms, s.replica, hash(s.boot) AS boot,
                coalesce(s.fingerprint, p.fingerprints[s.segment + 1]) AS digest, s.engine,
                hash(if(s.scope = 'public', NULL, s.entity)) AS entity_key,
                hash(p.salt, CASE WHEN s.boot IN (SELECT boot FROM starts WHERE mode = 'enforce')
                    THEN CASE s.scope {_AUDIENCE} ELSE hash(s.log, s.entry) END END) AS audience
            FROM (FROM segments WHERE {among} AND at_ms < $end_ms) s
            JOIN (FROM hits WHERE {among}) h USING (log, entry)
            LEFT JOIN (FROM private WHERE {among}) p USING (log, entry)
        ), chained AS MATERIALIZED (
            SELECT * EXCLUDE (link), bit_xor(link) OVER upto AS prefix FROM (
                SELECT * EXCLUDE (digest, engine), hash(concat_ws(' ', engine, segment, digest)) AS link
                FROM fingerprinted WHERE digest IS NOT NULL)
            WINDOW upto AS (PARTITION BY request_key ORDER BY segment ROWS UNBOUNDED PRECEDING)
            QUALIFY row_number() OVER upto = segment + 1
        ), provisional AS MATERIALIZED (
            FROM chained SEMI JOIN (
                SELECT hash(log, entry) AS request_key, segment FROM misses
                WHERE {_PROVISIONAL} AND {among} AND {chosen}
            ) USING (request_key, segment)
            WHERE prefix IN (SELECT prefix FROM chained GROUP BY prefix HAVING count(*) > 1)
        ), first_seen_times AS (
            SELECT {_PREFIX_KEYS}, min(at_ms) OVER (PARTITION BY prefix, boot, entity_key) AS in_entity,
                min(at_ms) OVER (PARTITION BY prefix, boot) AS in_boot,
                min(at_ms) OVER (PARTITION BY prefix, audience, boot) AS since_boot,
                min(at_ms) OVER (PARTITION BY prefix, audience, replica) AS on_replica,
                min(at_ms) OVER (PARTITION BY prefix, audience) AS anywhere
            FROM (
                SELECT {_PREFIX_KEYS}, min(at_ms) AS at_ms FROM chained SEMI JOIN provisional USING (prefix)
                GROUP BY ALL)
        ), earlier AS (
            SELECT request_key, segment, any_value(corrected_cause) AS corrected_cause FROM (
                SELECT request_key, segment, CASE
                    WHEN in_entity < at_ms THEN 'unknown'
                    WHEN on_replica < since_boot THEN 'flushed'
                    WHEN anywhere < on_replica THEN 'other_replica'
                    WHEN in_boot < at_ms THEN 'out_of_scope'
                END AS corrected_cause
                FROM provisional JOIN first_seen_times USING ({_PREFIX_KEYS})
            ) WHERE corrected_cause IS NOT NULL GROUP BY ALL
        )
        SELECT m.* EXCLUDE (provisional_segment) REPLACE (
            coalesce(corrected_cause, cause) AS cause,
            if(corrected_cause = 'flushed', 'restart', detail) AS detail,
            if(corrected_cause IS NULL, changed, NULL) AS changed,
            if(corrected_cause IS NULL, changed_type, NULL) AS changed_type)
        FROM (SELECT *, if({_PROVISIONAL}, segment, NULL) AS provisional_segment FROM misses WHERE {chosen}) m
        LEFT JOIN earlier e ON e.request_key = hash(m.log, m.entry) AND e.segment = m.provisional_segment"""


def request_misses(
    reader: LedgerReader, request: str, receipt: PromptFingerprints | None = None
) -> list[dict[str, Any]]:
    """Returns one request's misses. Passing its fingerprints as `receipt` saves a query."""
    receipt = receipt or prompt_fingerprints(reader, request)
    with reader.scan_between(receipt.admitted, receipt.admitted):
        own = reader.rows(
            f"""SELECT segment, type, cause, tokens, detail, changed, changed_type, when_ms FROM misses
            WHERE request = $request AND at_ms = {receipt.admitted} ORDER BY segment""",
            request=request,
        )
    new = [row["segment"] for row in own if row["cause"] in ("first_seen", "changed_prefix")]
    refined = refine_misses(reader, request, receipt, new[0]) if new else []
    return refined or own


def prompt_fingerprints(reader: LedgerReader, request: str) -> PromptFingerprints:
    rows = reader.rows(
        """SELECT at_ms, coalesce(fingerprint,
            (SELECT any_value(fingerprints) FROM private WHERE request = $request)[segment + 1]) AS digest
        FROM (FROM hits WHERE request = $request LIMIT 1) LEFT JOIN (FROM segments WHERE request = $request)
            USING (log, entry, at_ms) ORDER BY segment""",
        request=request,
    )
    return PromptFingerprints(rows[0]["at_ms"] if rows else 0, [row["digest"] for row in rows])


def refine_misses(
    reader: LedgerReader, request: str, receipt: PromptFingerprints, segment: int
) -> list[dict[str, Any]]:
    """Returns the misses with final causes, or nothing if no earlier prompt has the prefix to `segment`.

    Only prompts that share its first new segment can share a longer prefix, so only those are read.
    """
    admitted, digests = receipt.admitted, receipt.fingerprints[: segment + 1]
    if len(digests) <= segment or not all(digests):
        return []
    this = f"request = $request AND at_ms = {admitted}"
    compared = range(len(digests))[-_MATCHED_SEGMENTS:]
    values = {f"digest_{index}": digests[index] for index in compared}
    # A public segment's fingerprint is not among the private ones.
    agree = " AND ".join(
        f"coalesce(fingerprints[{index + 1}] = $digest_{index}, {index != segment})" for index in compared
    )
    recent = _newest_requests_window(reader, admitted, LOOKBACK_REQUESTS)
    with reader.scan_between(recent.since_ms, admitted):
        similar_requests = reader.row(
            f"""SELECT count(*) AS found, min(at_ms) AS since_ms,
                string_agg(request, chr(10)) AS similar_requests FROM (
                SELECT request, at_ms FROM segments
                WHERE fingerprint = $digest_{segment} AND segment = {segment} AND {recent.condition}
                UNION SELECT request, at_ms FROM private WHERE {agree} AND {recent.condition})""",
            **values,
        )
    if similar_requests["found"] < 2:
        return []
    among = f"""at_ms BETWEEN {similar_requests["since_ms"]} AND {admitted}
        AND request IN (SELECT unnest(string_split($similar_requests, chr(10))))"""
    query = f"FROM ({final_causes_sql(this, among)}) ORDER BY segment, tokens DESC, cause"
    with reader.scan_between(similar_requests["since_ms"], admitted):
        return reader.rows(query, request=request, **similar_requests)


def comparison_window(reader: LedgerReader, filters: Filters) -> ComparisonWindow:
    """Returns the span in which to search for earlier prompts: the newest requests before the period ends."""
    return _newest_requests_window(reader, filters.period.end - 1, MAX_COMPARED_REQUESTS)


def _newest_requests_window(reader: LedgerReader, until_ms: int, requests: int) -> ComparisonWindow:
    """Returns the span of the newest requests. For a limited viewer, only its own requests count."""
    return ComparisonWindow(
        start_of_newest_requests(reader, Filters(Period(0, until_ms + 1)), requests), until_ms
    )
