"""The misses report: uncached tokens by cause, and the hit rate over time with releases and flushes."""

from collections.abc import Mapping
from typing import Any

from cacheledger.core.entries import PolicyApplied
from cacheledger.core.times import DAY_MS, HOUR_MS, format_instant
from ledger.analytics.coverage import coverage
from ledger.analytics.reader import NO_FILTERS, Filters, LedgerReader
from ledger.analytics.visible_engines import is_engine_visible
from ledger.reports import columns
from ledger.reports.engineering.miss_causes import (
    CAUSE_DESCRIPTIONS,
    MAX_COMPARED_REQUESTS,
    PromptFingerprints,
    comparison_window,
    final_causes_sql,
    request_misses,
)
from ledger.reports.model import Column, Figure, Report, Table

_MAX_STEPS = 120
_STEPS_MS = (60_000, 600_000, HOUR_MS, 6 * HOUR_MS, DAY_MS)

_CAUSE = Column("cause", "Cause", "text", "Each uncached token has exactly one.")
_SHARE = Column("share", "Share", "share", "Of all uncached tokens.")
_REQUESTS = Column("requests", "Requests", "count", "A request counts under each of its causes.")
_WHY = Column("why", "Why")
_DETAIL = Column(
    "detail",
    "Detail",
    "text",
    "For reuse_key_changed, the parts that changed, such as weights, adapter, tools or labels. For "
    "kill_switch, kill_switch or exposure_limit. For flushed, flush, purge or restart. For never_stored, the "
    "restriction that applied, in_flight (the earlier request was still running) or not_kept.",
    True,
)
_CHANGED = Column(
    "changed", "Changed segment", "id", "The first segment that differs from earlier prompts.", True
)
_PROMPT = Column("prompt_tokens", "Prompt tokens", "tokens", "Of requests whose cached count is known.")
_UNCACHED = Column("uncached_tokens", "Uncached tokens", "tokens", "Prompt tokens that were computed.")
_HIT_RATE = Column("hit_rate", "Hit rate", "share", "Cached tokens divided by prompt tokens.")
_SUMS = """coalesce(sum(prompt_tokens), 0) AS prompt_tokens,
    coalesce(sum(greatest(prompt_tokens - cached_tokens, 0)), 0) AS uncached_tokens,
    sum(least(cached_tokens, prompt_tokens)) / nullif(sum(prompt_tokens), 0) AS hit_rate"""


def misses(reader: LedgerReader, filters: Filters = NO_FILTERS) -> Report:
    counted = f"FROM hits WHERE {filters.where('entity')} AND cached_tokens IS NOT NULL"
    total = reader.row(f"SELECT {_SUMS}, min(at_ms) AS first, max(at_ms) AS last {counted}", filters)
    recent = comparison_window(reader, filters)
    chosen = filters.where("entity")
    kind = "cause, detail, changed, changed_type"
    # Requests are counted in bitmaps of 64 entries each, which is much faster than count(DISTINCT).
    rows = reader.rows(
        f"""WITH bitmaps AS MATERIALIZED (
            SELECT {kind}, log, entry >> 6 AS bucket, sum(tokens)::BIGINT AS tokens,
                bit_or(1::UBIGINT << (entry & 63)::UBIGINT) AS bits
            FROM (
                FROM misses WHERE {chosen} AND at_ms < {recent.since_ms}
                UNION ALL FROM ({final_causes_sql(f"{chosen} AND {recent.condition}", recent.condition)})
            ) GROUP BY ALL
        )
        SELECT *, tokens / $uncached AS share FROM (
            SELECT {kind}, false AS is_total, sum(tokens) AS tokens, sum(bit_count(bits)) AS requests
            FROM bitmaps GROUP BY ALL
            UNION ALL SELECT cause, NULL, NULL, NULL, true, sum(tokens), sum(bit_count(bits)) FROM (
                SELECT cause, sum(tokens) AS tokens, bit_or(bits) AS bits
                FROM bitmaps GROUP BY cause, log, bucket
            ) GROUP BY cause
        ) ORDER BY tokens DESC, {kind}""",
        filters,
        uncached=total["uncached_tokens"],
    )
    rows = [row | {"why": _describe_miss(row)} for row in rows]
    span = (total["last"] or 0) - (total["first"] or 0)
    step = next((each for each in _STEPS_MS if span <= each * _MAX_STEPS), DAY_MS)
    timeline = reader.rows(
        f"SELECT at_ms // $step * $step AS from_ms, {_SUMS} {counted} GROUP BY 1 ORDER BY 1",
        filters,
        step=step,
    )
    covered = coverage(reader, filters)
    empty = covered.empty_message("uncached tokens")
    counts = (columns.TOKENS, _SHARE, _REQUESTS, _WHY)
    detailed = [row for row in rows if row["detail"] or row["changed"] is not None]
    notes = ["Hosted providers do not say why a token missed, so their uncached tokens are unknown."]
    if total["first"] is not None and total["first"] < recent.since_ms:
        notes.append(
            f"Only the newest {MAX_COMPARED_REQUESTS:,} requests, from {format_instant(recent.since_ms)}, "
            "were compared across replicas, restarts and entities. Earlier ones have their own replica's "
            "cause, which may be first seen or changed prefix instead. "
            "Choose an earlier period to compare those."
        )
    return Report(
        "Why it missed",
        covered,
        [
            *(Figure.of(column, total) for column in (_PROMPT, _UNCACHED, _HIT_RATE)),
            Figure(
                "step_ms",
                "Timeline step",
                step,
                "duration",
                "The length of a row of the timeline.",
                detail=True,
            ),
        ],
        [
            Table("causes", "By cause", (_CAUSE, *counts), [row for row in rows if row["is_total"]], empty),
            Table(
                "details",
                "In detail",
                (_CAUSE, *counts, _DETAIL, _CHANGED),
                detailed,
                "No cause has a detail.",
            ),
            Table(
                "marks",
                "Releases, policy changes and flushes",
                (columns.AT, Column("kind", "Kind"), Column("what", "What")),
                _timeline_markers(reader, filters),
                "None is recorded in this period.",
            ),
            Table(
                "timeline",
                "Hit rate over time",
                (Column("from_ms", "From", "time"), _PROMPT, _UNCACHED, _HIT_RATE),
                timeline,
                covered.empty_message("requests"),
                detail=True,
            ),
        ],
        notes,
    )


def request_misses_table(
    reader: LedgerReader, request: str, receipt: PromptFingerprints | None = None
) -> Table:
    """Lists why one request, given by its handle, missed. The tokens add up to its uncached tokens."""
    when = Column("when_ms", "When", "time", "When the state was evicted, flushed or expired.", True)
    miss_columns = (columns.SEGMENT, columns.TYPE, _CAUSE, columns.TOKENS, _WHY, _DETAIL, _CHANGED, when)
    rows = [row | {"why": _describe_miss(row)} for row in request_misses(reader, request, receipt)]
    shown = [{column.key: row[column.key] for column in miss_columns} for row in rows]
    return Table("misses", "Why it missed", miss_columns, shown, "No token is known to have missed.")


def _describe_miss(row: Mapping[str, Any]) -> str:
    meaning = CAUSE_DESCRIPTIONS[row["cause"]].removesuffix(".")
    if row["changed"] is not None:
        meaning += f". The first change is in segment {row['changed']} ({row['changed_type']})"
    if row["detail"]:
        meaning += f": {row['detail'].replace('_', ' ')}"
    if row.get("when_ms"):
        meaning += f", at {format_instant(row['when_ms'])}"
    return f"{meaning}."


def _timeline_markers(reader: LedgerReader, filters: Filters) -> list[dict[str, Any]]:
    """Lists releases, restarts, policy changes and flushes, but no first start or flush of hidden state."""
    found = reader.rows(
        """SELECT at_ms, if(release IS DISTINCT FROM before, 'release', 'restart') AS kind,
            concat_ws(', ', engine, 'replica ' || replica, release) AS what, engine
        FROM (SELECT *, lag(release) OVER boots AS before, row_number() OVER boots AS number FROM starts
            WHERE origin <> 'provider' WINDOW boots AS (PARTITION BY engine, replica ORDER BY at_ms))
        WHERE number > 1
        UNION ALL SELECT min(at_ms), cause, engine || ', replica ' || replica, engine FROM evictions
        WHERE cause IN ('flush', 'purge') GROUP BY cause, engine, replica, at_ms // 60000"""
    )
    found = [row for row in found if is_engine_visible(reader, row.pop("engine"))]
    found += _policy_markers(reader)
    inside = [row for row in found if filters.period.start <= row["at_ms"] < filters.period.end]
    return sorted(inside, key=lambda row: (row["at_ms"], row["kind"], row["what"]))


def _policy_markers(reader: LedgerReader) -> list[dict[str, Any]]:
    """Marks each change of policy when it took effect, which for a backdated version is when it was applied.

    Its own date holds only if the requests since then were all judged by it, as in imported history.
    """
    versions = reader.ledger.admin_actions(PolicyApplied)[1:]
    if not versions:
        return []
    judged = reader.rows("SELECT policy, min(at_ms) AS first, max(at_ms) AS last FROM hits GROUP BY policy")
    markers: list[dict[str, Any]] = []
    for _, applied, _, policy in versions:
        used_before = any(row["policy"] == policy.version and row["first"] < applied for row in judged)
        overlaps = any(row["policy"] < policy.version and row["last"] >= policy.effective for row in judged)
        at = policy.effective if used_before and not overlaps else max(policy.effective, applied)
        what = f"Version {policy.version}"
        if at > policy.effective:
            what += f", backdated to {format_instant(policy.effective)}"
        # An earlier version that was still to come is replaced before it takes effect.
        markers = [each for each in markers if each["at_ms"] < at]
        markers.append({"at_ms": at, "kind": "policy", "what": what})
    return markers
