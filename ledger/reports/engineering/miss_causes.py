"""Each miss's final cause: its replica's word, unless the ledger saw the same prefix where that could not."""

from typing import get_args

from ledger.core.events import MissCause
from ledger.core.scopes import Scope, ids_of
from ledger.reports.reader import Reader

MEANINGS: dict[MissCause, str] = {
    "first_seen": "No earlier prompt had this text.",
    "changed_prefix": "The text was seen before, but behind another prefix.",
    "reuse_key_changed": "The same prefix was computed under another reuse key.",
    "out_of_scope": "The same prefix was computed for another scope or salt.",
    "expired": "Its lifetime had ended.",
    "kill_switch": "A switch had turned reuse off.",
    "evicted": "It was evicted to make room.",
    "flushed": "A flush, a purge or a restart removed it.",
    "never_stored": "It was not allowed into the cache, or had not reached it.",
    "other_replica": "Only another replica had computed this prefix.",
    "last_token": "The engine always computes a prompt's last token.",
    "page_rounding": "The engine reuses only whole pages.",
    "log_probabilities": "Tokens whose log-probabilities are asked for are computed again.",
    "unknown": "The evidence does not say.",
}

_OPEN = "cause IN ('first_seen', 'changed_prefix')"
_IDS = {
    "entity": "h.entity",
    "project": "h.project",
    "user": "h.person",
    "conversation": "p.conversation",
    "turn": "p.turn",
}
_AUDIENCE = " ".join(
    f"WHEN '{scope}' THEN hash({', '.join(['1', *(_IDS[name] for name in sorted(ids_of(scope)))])})"
    for scope in get_args(Scope)
    if scope != "none"
)


def settled(chosen: str, among: str = "true") -> str:
    """A query for the misses that meet `chosen`. Earlier prompts are sought in requests that meet `among`."""
    return f"""WITH marked AS (
            SELECT s.request, s.segment, s.at_ms, s.engine, s.replica, s.boot,
                coalesce(s.fingerprint, p.fingerprints[s.segment + 1]) AS mark,
                if(s.scope = 'public', NULL, s.entity) AS family,
                CASE WHEN s.boot IN (SELECT boot FROM starts WHERE mode = 'enforce')
                    THEN CASE s.scope {_AUDIENCE} ELSE hash(s.request) END END AS audience
            FROM (FROM segments WHERE {among} AND at_ms < $end_ms) s
            JOIN (FROM hits WHERE {among}) h USING (request)
            LEFT JOIN (FROM private WHERE {among}) p USING (request)
        ), chained AS (
            SELECT * EXCLUDE (mark, engine),
                bit_xor(hash(concat_ws(' ', engine, segment, mark))) OVER upto AS prefix
            FROM marked WINDOW upto AS (PARTITION BY request ORDER BY segment)
            QUALIFY count(mark) OVER upto = segment + 1
        ), earlier AS (
            SELECT request, segment, any_value(instead) AS instead FROM (
                SELECT request, segment, CASE
                    WHEN min(at_ms) OVER (PARTITION BY prefix, boot, family) < at_ms THEN 'unknown'
                    WHEN min(at_ms) OVER on_replica < min(at_ms) OVER (PARTITION BY prefix, audience, boot)
                        THEN 'flushed'
                    WHEN min(at_ms) OVER (PARTITION BY prefix, audience) < min(at_ms) OVER on_replica
                        THEN 'other_replica'
                    WHEN min(at_ms) OVER (PARTITION BY prefix, boot) < at_ms THEN 'out_of_scope'
                END AS instead
                FROM chained WHERE prefix IN (SELECT prefix FROM chained GROUP BY prefix HAVING count(*) > 1)
                WINDOW on_replica AS (PARTITION BY prefix, audience, replica)
            ) WHERE instead IS NOT NULL GROUP BY ALL
        )
        SELECT m.* REPLACE (
            coalesce(instead, cause) AS cause, if(instead = 'flushed', 'restart', detail) AS detail,
            if(instead IS NULL, changed, NULL) AS changed,
            if(instead IS NULL, changed_type, NULL) AS changed_type)
        FROM (SELECT *, if({_OPEN}, segment, NULL) AS open FROM misses WHERE {chosen}) m
        LEFT JOIN earlier e ON e.request = m.request AND e.segment = m.open"""


def of_request(reader: Reader, request: str) -> list[dict[str, object]]:
    """Only prompts that share its first new segment can share a longer prefix, so only those are read."""
    own = reader.rows("FROM misses WHERE request = $request ORDER BY segment", request=request)
    new = [row["segment"] for row in own if row["cause"] in ("first_seen", "changed_prefix")]
    if not new:
        return own
    values = {"request": request, "segment": new[0], "until": own[0]["at_ms"]}
    mark = reader.row(
        """SELECT coalesce(
            (SELECT max(fingerprint) FROM segments WHERE request = $request AND segment = $segment),
            (SELECT max(fingerprints[$segment + 1]) FROM private WHERE request = $request)) AS mark""",
        **values,
    )
    alike = """SELECT request FROM segments
        WHERE fingerprint = $mark AND segment = $segment AND at_ms <= $until
        UNION SELECT request FROM private WHERE fingerprints[$segment + 1] = $mark AND at_ms <= $until"""
    if reader.row(f"SELECT count(*) AS found FROM ({alike})", **values, **mark)["found"] < 2:
        return own
    query = settled("request = $request", f"request IN ({alike})")
    return reader.rows(f"FROM ({query}) ORDER BY segment, tokens DESC, cause", **values, **mark)
