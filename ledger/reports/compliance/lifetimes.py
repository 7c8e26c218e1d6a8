"""How long cached state may live and did live, and the entries behind the retention record's figures."""

from cacheledger.core.times import Period
from ledger.analytics.coverage import coverage
from ledger.analytics.projections.rollups.sums import roll_up_sql
from ledger.analytics.reader import Filters, LedgerReader
from ledger.analytics.replicas import boots_by_replica
from ledger.reports import columns, row_filters
from ledger.reports.model import Column, Page, Report, Table

GRACE_MS = 60_000
"""How long state may outlast its lifetime, since an engine only evicts on its next sweep."""
OVERDUE_COPY = f"age_ms > declared_ms + {GRACE_MS}"
FIGURES = {
    "stored": "Stored",
    "held": "Still held",
    "unlimited": "Stored with no lifetime",
    "overdue": "Kept too long",
    "late": "Served after expiry",
}

_CONDITIONS = row_filters.equality_conditions("owner", "sensitivity", "engine", "tier")
_LABELS = "owner, sensitivity, engine, tier, type, scope"
_ENTRIES = (
    columns.AT,
    Column("kind", "Event", "text", "For data that has not left the cache, the time is when it was stored."),
    columns.OWNER,
    columns.SENSITIVITY,
    columns.ENGINE,
    columns.TIER,
    columns.TOKENS,
    Column("age_ms", "Age", "duration", "Since it was stored."),
    Column("declared_ms", "Lifetime", "duration", "The shorter of its label's and the policy's."),
    columns.REQUEST,
    columns.ENTRY,
    *columns.as_details(columns.TYPE, columns.SCOPE, columns.LOG),
)


def lifetime_changes(reader: LedgerReader) -> dict[int, str]:
    """Each time at which the policy's ceilings changed, with the SQL for them in seconds."""
    changes, before = {}, "NULL"
    for start in reader.policies.starts():
        rules = reader.policies.at(start).policy.sensitivities
        ceilings = " ".join(
            f"WHEN '{level}' THEN {rule.longest_ttl_s}"
            for level, rule in sorted(rules.items())
            if rule.longest_ttl_s is not None
        )
        if (by_level := f"CASE sensitivity {ceilings} END" if ceilings else "NULL") != before:
            changes[start] = before = by_level
    return changes


def lifetime_sql(reader: LedgerReader, written: str) -> str:
    """Returns SQL for a segment's lifetime in ms: its label's, capped by the policy when it was written."""
    cases = [
        f"WHEN {written} >= {start} THEN {sql}" for start, sql in reversed(lifetime_changes(reader).items())
    ]
    ceiling = f"CASE {' '.join(cases)} END" if cases else "NULL"
    return f"(least(ttl_s, ({ceiling})::BIGINT) * 1000.0::DOUBLE)"


def never_evicted_sql(reader: LedgerReader, filters: Filters) -> tuple[str, dict[str, object]]:
    """Returns a subquery, and its parameters, for the copies that have no eviction.

    A copy is `kept` if its boot is still running at the period's end, or if it is in storage, which outlives
    a boot. Any other copy lasted until its boot ended.
    """
    end = filters.period.end
    histories = [
        [boot for boot in boots if boot.first_at < end] for boots in boots_by_replica(reader).values()
    ]
    boots = [(boot, boot is history[-1]) for history in histories for boot in history]
    running = [newest and not (boot.stopped and boot.last_at < end) for boot, newest in boots]
    heard = [min(boot.last_at, end) for boot, _ in boots]
    query = f"""(WITH writes AS (
            SELECT {_LABELS}, ttl_s, boot, writer, segment, written_ms, sum(change) AS change
            FROM {roll_up_sql("holdings", Period(end=end))} WHERE {filters.entity_condition("owner")}
            GROUP BY ALL HAVING sum(change) <> 0
        ), copies AS (
            SELECT {_LABELS}, ttl_s, boot, writer, segment, sum(change)::BIGINT AS tokens,
                min(written_ms) FILTER (change > 0) AS at_ms
            FROM writes GROUP BY ALL HAVING sum(change) > 0
        )
        SELECT *, running OR tier = 'storage' AS kept, if(tier = 'storage', $last_ms, heard_ms) AS until_ms,
            until_ms - at_ms AS age_ms, {lifetime_sql(reader, "at_ms")} AS declared_ms
        FROM copies JOIN (
            SELECT unnest($boots::VARCHAR[]) AS boot, unnest($running::BOOLEAN[]) AS running,
                unnest($heard::BIGINT[]) AS heard_ms
        ) USING (boot) WHERE kept OR until_ms >= $start_ms)"""
    names = [boot.boot for boot, _ in boots]
    return query, {"boots": names, "running": running, "heard": heard, "last_ms": max(heard, default=0)}


def retention_entries(
    reader: LedgerReader, filters: Filters, page: Page, only: row_filters.RowFilter = row_filters.ALL_ROWS
) -> Report:
    """Lists the entries whose tokens add up to `only["figure"]`. Other keys select a row of the report."""
    row_filters.check_choices(only, {"figure": FIGURES})
    never_evicted, parameters = never_evicted_sql(reader, filters)

    def events(table: str, kind: str, request: str, written: str) -> str:
        return f"""FROM (SELECT at_ms, '{kind}' AS kind, {_LABELS}, tokens, {request} AS request, log, entry,
            {"NULL" if written == "at_ms" else f"at_ms - {written}"}::BIGINT AS age_ms,
            {lifetime_sql(reader, written)} AS declared_ms FROM {table} WHERE {filters.where("owner")})"""

    stores = events("stores", "stored", "writer", "at_ms")
    copies = f"""SELECT at_ms, 'not_evicted' AS kind, {_LABELS}, tokens, writer AS request,
        NULL::VARCHAR AS log, NULL::BIGINT AS entry, age_ms, declared_ms FROM {never_evicted}"""
    figure = only.get("figure", "stored")
    source = {
        "stored": stores,
        "held": f"{copies} WHERE kept",
        "unlimited": f"{stores} WHERE declared_ms IS NULL",
        "overdue": f"""{events("evictions", "evicted", "writer", "written_ms")} WHERE {OVERDUE_COPY}
            UNION ALL BY NAME {copies} WHERE {OVERDUE_COPY}""",
        "late": f"{events('reuses', 'reused', 'request', 'written_ms')} WHERE age_ms > declared_ms",
    }[figure]
    source = f"(SELECT * REPLACE (declared_ms::HUGEINT AS declared_ms) FROM ({source}))"
    limit = reader.viewer.entities
    own = "true" if limit is None else "list_contains($limit::VARCHAR[], owner)"
    condition = " AND ".join([own, *(_CONDITIONS[key] for key in only if key != "figure")])
    parameters |= {**only, "limit": sorted(limit or ())}
    with reader.scan_period(filters.period):
        total = reader.row(f"SELECT count(*) AS n FROM {source} WHERE {condition}", filters, **parameters)[
            "n"
        ]
    rows = columns.newest_first(reader, filters, page, source, condition, _ENTRIES, **parameters)
    covered = coverage(reader, filters)
    title = f"{FIGURES[figure]}, newest first"
    table = Table("entries", title, _ENTRIES, rows, covered.empty_message("such entries"), page, total)
    return Report("Retention entries", covered, [], [table])
