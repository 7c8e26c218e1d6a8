"""Meters the tokens of self-hosted engines.

A prompt is divided, in order, into reads from the device, host and storage tiers, then cache writes, then
plain input.
"""

from collections.abc import Iterator

from cacheledger.core.money.pricing import MeteredTokens, charges_for
from ledger.analytics.costing.metering.query import JOIN_CUTS, SEGMENT_LEVELS, MeterQuery, MeterReading
from ledger.analytics.reader import unrestricted_table

# Cached tokens beyond the prompt are not charged, and a request that reported none is charged in full.
_REQUESTS = """
SELECT {levels}, log, entry, at_ms // $step * $step AS step_ms, prompt_tokens AS input_end, output_tokens,
    requests AS counts,
    least(coalesce(cached_tokens, 0), prompt_tokens) AS storage_end,
    storage_end - least(cached_storage, storage_end) AS host_end,
    host_end - least(cached_host, host_end) AS device_end,
    least(storage_end + coalesce(stored, 0), prompt_tokens) AS written_end
FROM {hits} {stored} WHERE provider IS NULL
"""
# A token that is copied to another tier, or loaded back, is still one write. Output is priced as output.
_STORED = """
LEFT JOIN (
    SELECT author, sum(span)::BIGINT AS stored FROM (
        SELECT hash(boot, writer) AS author, segment, bool_or(type = 'output') AS output,
            max(start + tokens) - min(start) AS span
        FROM {stores} WHERE {logged} AND {asked} AND at_ms >= $start_ms GROUP BY author, segment
    ) WHERE NOT output OR hash(author, segment) IN (
        SELECT hash(hash(boot, request), segment) FROM segments WHERE type = 'output' AND {logged}
    ) GROUP BY ALL
) ON author = hash(boot, request)
"""
_BY_REQUEST = (
    "SELECT *, 0 AS low, input_end AS high, output_tokens AS output, counts AS counted FROM requests"
)
# Prompt tokens after the last segment are unlabelled. Output has the scope of the last segment.
_BY_SEGMENT = """
WITH listed AS (
    SELECT log, entry, segment, type, scope, tokens FROM segments WHERE at_ms >= $start_ms AND at_ms < $end_ms
), ends AS (
    FROM requests LEFT JOIN (
        SELECT log, entry, count(*) AS parts, sum(tokens)::BIGINT AS labelled, arg_max(scope, segment) AS last
        FROM listed GROUP BY ALL
    ) USING (log, entry)
)
SELECT *, type AS segment_type, 0 AS output, (segment = 0)::INT * counts AS counted,
    sum(tokens) OVER (PARTITION BY log, entry ORDER BY segment ROWS UNBOUNDED PRECEDING)::BIGINT AS high,
    high - tokens AS low
FROM requests JOIN listed USING (log, entry)
UNION ALL BY NAME
SELECT *, coalesce(labelled, 0) AS low, input_end AS high, 0 AS output, (parts IS NULL)::INT AS counted
FROM ends WHERE counts = 1 AND (parts IS NULL OR labelled < input_end)
UNION ALL BY NAME
SELECT *, parts AS segment, 'output' AS segment_type, last AS scope, 0 AS low, 0 AS high,
    output_tokens AS output, 0 AS counted
FROM ends WHERE output_tokens > 0
"""
_PROMPT_RANGES = ("device", "host", "storage", "written", "input")


def token_readings(query: MeterQuery) -> Iterator[MeterReading]:
    book = query.book
    for row in query.rows(_build_sql(query)):
        model, at = row["model"], row["since"]
        written = row["written"] if book.price(model, "cache_write", at, "device") else 0
        usage = [
            MeteredTokens("input", row["input"] + row["written"] - written),
            MeteredTokens("cache_write", written, "device"),
            *(MeteredTokens("cache_read", row[tier], tier) for tier in ("device", "host", "storage")),
            MeteredTokens("output", row["output"]),
        ]
        charges = charges_for(book, model, at, usage)
        yield MeterReading(
            query.level_values(row), at, row["counted"], charges, book.price(model, "input", at)
        )


def _build_sql(query: MeterQuery) -> str:
    stored = ", (SELECT 0 AS stored)"
    if query.book.has_price_for("cache_write"):
        stored = _STORED.format(
            stores=unrestricted_table("stores"),
            logged=query.log_size_condition,
            asked=query.request_condition("writer"),
        )
    own = ", ".join(level for level in query.levels if level not in SEGMENT_LEVELS)
    levels = ", ".join(query.levels)
    begins = ("0", *(f"{name}_end" for name in _PROMPT_RANGES))
    overlaps = ", ".join(
        f"sum(greatest(least(high, {name}_end) - greatest(low, {begin}), 0)) AS {name}"
        for name, begin in zip(_PROMPT_RANGES, begins, strict=False)
    )
    sums = ", ".join(f"sum({name}) AS {name}" for name in (*_PROMPT_RANGES, "output", "counted"))
    return f"""WITH requests AS ({_REQUESTS.format(levels=own, hits=query.billed_hits, stored=stored)})
        SELECT {levels}, since, {sums} FROM (
            SELECT {levels}, step_ms, {overlaps}, sum(output) AS output, sum(counted) AS counted
            FROM ({_BY_SEGMENT if query.by_segment else _BY_REQUEST}) GROUP BY ALL
        ) {JOIN_CUTS} GROUP BY ALL"""
