"""What may explain a change in the hit rate: releases, restarts, policy changes and flushes."""

from typing import Any

from cacheledger.core.entries import PolicyApplied
from cacheledger.core.times import format_instant
from ledger.analytics.projections.rollups.sums import roll_up_sql
from ledger.analytics.reader import Filters, LedgerReader
from ledger.analytics.visible_engines import is_engine_visible


def timeline_markers(reader: LedgerReader, filters: Filters) -> list[dict[str, Any]]:
    """Lists releases, restarts, policy changes and flushes, but no first start or flush of hidden state."""
    found = reader.rows(
        f"""SELECT at_ms, if(release IS DISTINCT FROM before, 'release', 'restart') AS kind,
            concat_ws(', ', engine, 'replica ' || replica, release) AS what, engine
        FROM (SELECT *, lag(release) OVER boots AS before, row_number() OVER boots AS number FROM starts
            WHERE origin <> 'provider' WINDOW boots AS (PARTITION BY engine, replica ORDER BY at_ms))
        WHERE number > 1
        UNION ALL SELECT min(first_ms), cause, engine || ', replica ' || replica, engine
        FROM {roll_up_sql("flushes")} GROUP BY cause, engine, replica, minute"""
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
    judged = reader.rows(f"""SELECT policy, min(first_ms) AS first, max(last_ms) AS last
        FROM {roll_up_sql("traffic")}
        WHERE NOT decode_only GROUP BY policy""")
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
