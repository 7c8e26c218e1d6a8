"""Measures shown beside cost: prefill time per token, tool calls and retries."""

from collections.abc import Sequence
from typing import Any

from cacheledger.core.money.rates import RateBook
from cacheledger.core.times import Period
from ledger.analytics.costing.cost import cost_centre_map
from ledger.analytics.costing.metering.query import JOIN_CUTS, MeterQuery
from ledger.analytics.reader import Filters, LedgerReader

MIN_COLD_REQUESTS = 20
RETRY_WITHIN_MS = 600_000

# Fits a line through the medians of the shorter and longer halves, so a few queued requests cannot skew it.
_SLOPES = """
SELECT route, model, (long_us - short_us) / (long - short) AS us_per_token FROM (
    SELECT route, model, count(*) AS cold,
        median(computed) FILTER (half = 1) AS short, median(first_token_us) FILTER (half = 1) AS short_us,
        median(computed) FILTER (half = 2) AS long, median(first_token_us) FILTER (half = 2) AS long_us
    FROM (
        SELECT route, model, first_token_us, prompt_tokens - cached_tokens AS computed,
            ntile(2) OVER (PARTITION BY route, model ORDER BY prompt_tokens - cached_tokens, log, entry)
                AS half
        FROM {hits}
        WHERE status = 'finished' AND first_token_us IS NOT NULL AND 2 * cached_tokens < prompt_tokens
    ) GROUP BY ALL
) WHERE cold >= {fewest} AND long >= 1.25 * short AND long_us > short_us
"""
# A request that follows a tool call in its turn carries the tool's result, so it is not a retry.
_RETRIED = """
WITH marked AS MATERIALIZED (
    SELECT log, entry, at_ms, tool_calls,
        CASE WHEN conversation IS NOT NULL AND turn IS NOT NULL
            THEN hash(entity, conversation, turn) END AS turn,
        CASE WHEN public IS NOT NULL OR list_count(fingerprints) > 0
            THEN hash(entity, model, person, conversation, public, fingerprints) END AS prompt
    FROM (FROM hits WHERE {span} AND provider IS NULL)
    LEFT JOIN (SELECT log, entry, conversation, turn, fingerprints FROM private WHERE {span})
        USING (log, entry)
    LEFT JOIN (
        SELECT log, entry, bit_xor(hash(segment, fingerprint)) AS public FROM segments
        WHERE fingerprint IS NOT NULL AND {span} GROUP BY ALL
    ) USING (log, entry)
)
SELECT log, entry, true AS retried FROM (
    SELECT log, entry FROM marked WHERE turn IN (SELECT turn FROM marked GROUP BY 1 HAVING count(*) > 1)
    QUALIFY tool_calls = 0 AND lead(at_ms) OVER (PARTITION BY turn {order}) {soon}
    UNION SELECT log, entry FROM marked
    WHERE prompt IN (SELECT prompt FROM marked GROUP BY 1 HAVING count(*) > 1)
    QUALIFY lead(at_ms) OVER (PARTITION BY prompt {order}) {soon}
)
""".format(
    span=f"at_ms >= $start_ms AND at_ms < $end_ms + {RETRY_WITHIN_MS}",
    order="ORDER BY at_ms, log, entry",
    soon=f"- at_ms <= {RETRY_WITHIN_MS}",
)


def prefill_slopes(reader: LedgerReader, period: Period) -> dict[tuple[str, str], float]:
    """Returns microseconds per computed token by route and model, from cold requests before `period.end`."""
    query = MeterQuery(reader, Filters(Period(0, period.end)), ["route"], [0], RateBook())
    rows = query.rows(_SLOPES.format(hits=query.hits, fewest=MIN_COLD_REQUESTS))
    return {(row["route"], row["model"]): row["us_per_token"] for row in rows}


def tool_calls_and_retries(reader: LedgerReader, filters: Filters, by: Sequence[str]) -> list[dict[str, Any]]:
    """Counts `tool_calls` and `retries` by request-level `by`. A group may appear in several rows."""
    owners = cost_centre_map(reader)
    levels = ", ".join(sorted({*by, "entity", "project", "agent"} - {"cost_centre"}))
    query = MeterQuery(reader, filters, by, sorted({0, *owners.change_times()}), RateBook())
    rows = query.rows(
        f"""SELECT {levels}, since, sum(tool_calls) AS tool_calls, sum(retries) AS retries FROM (
            SELECT {levels}, at_ms // $step * $step AS step_ms, sum(tool_calls) AS tool_calls,
                count(retried) AS retries
            FROM {query.hits} LEFT JOIN ({_RETRIED}) USING (log, entry) GROUP BY ALL
        ) {JOIN_CUTS} GROUP BY ALL"""
    )
    for row in rows:
        row["cost_centre"] = owners.cost_centre(row["entity"], row["project"], row["agent"], row["since"])
    return rows


def retried_requests(reader: LedgerReader, period: Period, requests: Sequence[str]) -> set[str]:
    """Returns those of these requests that were retried. All of them must be in the period."""
    sql = f"""SELECT request FROM ({_RETRIED}) JOIN hits USING (log, entry)
        WHERE request IN (SELECT unnest($requests::VARCHAR[]))"""
    return {row["request"] for row in reader.rows(sql, Filters(period), requests=list(requests))}
