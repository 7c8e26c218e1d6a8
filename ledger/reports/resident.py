"""What sits in the engines' caches."""

from ledger.core.times import Period
from ledger.reports import columns as shared
from ledger.reports.coverage import boots_by_replica, coverage
from ledger.reports.reader import EVERYTHING, Filters, Reader
from ledger.reports.shape import Column, Figure, Report, Table

_SEGMENTS = Column("segments", "Segments", "count", "Copies: one prefix on two replicas or tiers is two.")
_TOKENS = Column(
    "tokens",
    "Resident tokens",
    "tokens",
    "Stored and not evicted, by an engine that has not since stopped or restarted.",
)
_COLUMNS = (
    shared.ENGINE,
    shared.REPLICA,
    shared.ENGINE_PLACE,
    shared.TIER,
    shared.OWNER,
    shared.SENSITIVITY,
    _SEGMENTS,
    _TOKENS,
    Column("oldest_ms", "Oldest", "time", "When the oldest of these segments was first stored."),
)


def resident(reader: Reader, filters: Filters = EVERYTHING) -> Report:
    """As of the period's end, which is now by default. Sums take no account of the order of arrival."""
    end = filters.period.end
    begun = ([boot for boot in boots if boot.first_at < end] for boots in boots_by_replica(reader).values())
    newest = [boots[-1] for boots in begun if boots]
    running = {boot.boot: boot for boot in newest if not (boot.stopped and boot.last_at < end)}
    condition = f"at_ms < $end_ms AND list_contains($boots::VARCHAR[], boot) AND {filters.chosen('owner')}"
    copy = "boot, writer, segment, tier, owner, sensitivity"
    rows = reader.rows(
        f"""SELECT boot, tier, owner, sensitivity, count(*) AS segments, sum(held) AS tokens,
            min(stored_ms) AS oldest_ms
        FROM (
            SELECT {copy}, sum(change) AS held, min(stored_ms) AS stored_ms FROM (
                SELECT {copy}, tokens AS change, at_ms AS stored_ms FROM stores WHERE {condition}
                UNION ALL SELECT {copy}, -tokens, NULL FROM evictions WHERE {condition}
            ) GROUP BY ALL HAVING held > 0
        ) GROUP BY ALL ORDER BY ALL""",
        filters,
        boots=list(running),
    )
    policy = reader.policies.at(min(end - 1, reader.now)).policy
    for row in rows:
        boot = running[row["boot"]]
        row |= {
            "engine": boot.engine,
            "replica": boot.replica,
            "engine_place": policy.engine_place(boot.engine),
        }
    rows.sort(key=lambda row: (row["engine"], row["replica"]))
    # A store that was lost at any time since its engine started would still be resident.
    since = min((boot.first_at for boot in newest), default=0)
    covered = coverage(reader, Filters(Period(since, end), filters.entities))
    totals = {column.key: sum(row[column.key] for row in rows) for column in (_SEGMENTS, _TOKENS)}
    table = Table(
        "copies", "By engine, tier and owner", _COLUMNS, rows, covered.none_found("resident segments")
    )
    return Report(
        "Resident in cache, by the events",
        covered,
        [Figure.of(each, totals) for each in (_TOKENS, _SEGMENTS)],
        [table],
    )
