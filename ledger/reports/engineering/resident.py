"""The resident report: what the engines' caches currently hold."""

from cacheledger.core.times import Period
from ledger.analytics.coverage import coverage
from ledger.analytics.projections.rollups.sums import roll_up_sql
from ledger.analytics.reader import NO_FILTERS, Filters, LedgerReader
from ledger.analytics.replicas import boots_by_replica
from ledger.reports import columns
from ledger.reports.model import Column, Figure, Report, Table

_SEGMENTS = Column("segments", "Segments", "count", "Copies: one prefix on two replicas or tiers is two.")
_TOKENS = Column(
    "tokens",
    "Resident tokens",
    "tokens",
    "Stored and not evicted. A stop or restart empties memory, but storage may outlive it, and is counted.",
)
_COLUMNS = (
    columns.ENGINE,
    columns.REPLICA,
    columns.ENGINE_PLACE,
    columns.TIER,
    columns.OWNER,
    columns.SENSITIVITY,
    _SEGMENTS,
    _TOKENS,
    Column("oldest_ms", "Oldest", "time", "When the oldest of these segments was stored."),
)


def resident(reader: LedgerReader, filters: Filters = NO_FILTERS) -> Report:
    """Reports the state at the period's end, or now. The result does not depend on the order of arrival."""
    end = filters.period.end
    histories = [
        [boot for boot in boots if boot.first_at < end] for boots in boots_by_replica(reader).values()
    ]
    by_id = {boot.boot: boot for boots in histories for boot in boots}
    newest = [boots[-1] for boots in histories if boots]
    running = [boot.boot for boot in newest if not (boot.stopped and boot.last_at < end)]
    kept = "(tier = 'storage' OR list_contains($running::VARCHAR[], boot))"
    condition = f"{kept} AND {filters.entity_condition('owner')}"
    copy = "boot, writer, segment, tier, owner, sensitivity"
    rows = reader.rows(
        f"""SELECT engine, replica, tier, owner, sensitivity, count(*) AS segments, sum(held) AS tokens,
            min(stored_ms) AS oldest_ms, list(DISTINCT boot) AS boots
        FROM (
            SELECT {copy}, sum(remaining) AS held, min(written_ms) FILTER (remaining > 0) AS stored_ms FROM (
                SELECT {copy}, written_ms, sum(change) AS remaining
                FROM {roll_up_sql("holdings", Period(0, end))}
                WHERE {condition} GROUP BY ALL HAVING remaining <> 0
            ) GROUP BY ALL HAVING held > 0
        ) JOIN (
            SELECT unnest($boots::VARCHAR[]) AS boot, unnest($engines::VARCHAR[]) AS engine,
                unnest($replicas::BIGINT[]) AS replica
        ) USING (boot) GROUP BY ALL ORDER BY ALL""",
        filters,
        running=running,
        boots=list(by_id),
        engines=[boot.engine for boot in by_id.values()],
        replicas=[boot.replica for boot in by_id.values()],
    )
    policy = reader.policies.at(min(end - 1, reader.now)).policy
    writers = list(newest)
    for row in rows:
        row["engine_place"] = policy.engine_place(row["engine"])
        writers += map(by_id.__getitem__, row.pop("boots"))
    # A store that was lost at any time since its engine started would still be resident.
    since = min((boot.first_at for boot in writers), default=0)
    covered = coverage(reader, Filters(Period(since, end), filters.entities, filters.zone))
    totals = {column.key: sum(row[column.key] for row in rows) for column in (_SEGMENTS, _TOKENS)}
    table = Table(
        "copies", "By engine, tier and owner", _COLUMNS, rows, covered.empty_message("resident segments")
    )
    return Report(
        "Resident in cache, by the events",
        covered,
        [Figure.of(each, totals) for each in (_TOKENS, _SEGMENTS)],
        [table],
    )
