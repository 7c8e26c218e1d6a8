"""Finds how far back costs may have changed since the last close. Earlier months need no correction."""

from cacheledger.core.times import END_OF_TIME_MS
from ledger.analytics.costing.cost import cost_centre_map, rate_book
from ledger.analytics.projections.tables import BILLED_HITS
from ledger.analytics.reader import LedgerReader
from ledger.services.closing.model import MonthClosed

_NEW = "entry >= coalesce(($sizes::BIGINT[])[list_position($logs::VARCHAR[], log)], 0)"

# `reach` is the earliest instant whose cost a new event can change:
# - An eviction reaches back to its store, whose own event may have been lost.
# - A stored copy reaches back to the hit of the request that wrote it.
# - A boot with no stop event was charged for storage up to its last event. A later event from it, or the
#   start of the next boot, reaches back to that time.
_EVENTS = f"""
WITH events AS NOT MATERIALIZED (
    SELECT boot, at_ms, at_ms AS reach, false AS stop, {_NEW} AS new FROM {BILLED_HITS}
    UNION ALL SELECT boot, at_ms, at_ms, false, {_NEW} FROM stores
    UNION ALL SELECT boot, at_ms, least(at_ms, written_ms), false, {_NEW} FROM evictions
    UNION ALL SELECT boot, NULL, at_ms, false, true FROM reuses WHERE {_NEW}
    UNION ALL SELECT boot, at_ms, at_ms, false, {_NEW} FROM starts
    UNION ALL SELECT boot, at_ms, at_ms, true, {_NEW} FROM notices WHERE kind = 'stop'
), boots AS MATERIALIZED (
    SELECT boot, min(reach) FILTER (new) AS reach, max(at_ms) FILTER (NOT new) AS last_event_ms,
        coalesce(bool_or(stop AND NOT new), false) AS stopped
    FROM events GROUP BY boot
), followed AS (
    SELECT boot FROM (
        SELECT boot, lead({_NEW}) OVER (PARTITION BY engine, replica ORDER BY at_ms, boot) AS by_new
        FROM starts
    ) WHERE by_new
)
SELECT least(
    (SELECT min(reach) FROM boots),
    (SELECT min(last_event_ms) FROM boots WHERE NOT stopped AND (
        reach IS NOT NULL OR boot IN (FROM followed) OR list_contains($live_boots::VARCHAR[], boot)
    )),
    (SELECT min(at_ms) FROM {BILLED_HITS} WHERE at_ms < $closed_ms AND hash(request) IN (
        SELECT hash(writer) FROM stores WHERE {_NEW} UNION ALL SELECT hash(writer) FROM evictions WHERE {_NEW}
    ))
) AS since
"""


def changed_since(reader: LedgerReader, last: MonthClosed) -> int:
    """Returns an instant before which no cost has changed since the last close. It may be too early."""
    rates = set(rate_book(reader).rates) - set(rate_book(reader, last.sizes).rates)
    owners = set(cost_centre_map(reader).owners) - set(cost_centre_map(reader, last.sizes).owners)
    closed_at = next(
        each.at for each in reader.ledger.admin_actions(MonthClosed) if each.act.month == last.month
    )
    since = reader.row(
        _EVENTS,
        logs=list(last.sizes),
        sizes=list(last.sizes.values()),
        closed_ms=last.coverage.period.end,
        live_boots=[boot.boot for boot in reader.boots if boot.last_received >= closed_at],
    )["since"]
    instants = [each.effective for each in rates] + [each.effective for each in owners]
    return min([END_OF_TIME_MS if since is None else since, *instants])
