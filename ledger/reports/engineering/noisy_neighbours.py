"""Who fills the caches, who evicted whom, and what was computed again because of it."""

from collections import Counter
from dataclasses import replace
from typing import Any

from cacheledger.core.times import Period, format_instant
from ledger.analytics.coverage import coverage
from ledger.analytics.newest_requests import MAX_SAMPLED_REQUESTS, request_times, start_of_newest_requests
from ledger.analytics.projections.rollups.sums import roll_up_sql
from ledger.analytics.reader import NO_FILTERS, Filters, LedgerReader, unrestricted_table
from ledger.reports import columns
from ledger.reports.engineering.projects import (
    ENTITY,
    PROJECT,
    ProjectFilters,
    narrow_to_project,
    whole_entity,
)
from ledger.reports.engineering.resident import resident
from ledger.reports.local_days import LocalDays
from ledger.reports.model import Column, Figure, Report, Table

_NEXT_STORE_WITHIN_MS = 60_000
_ENTITY_ONLY_NOTE = (
    "Recomputed tokens are this project's. Evicted and resident tokens are those of its whole entity, "
    "because an engine does not report their project."
)

_EVICTED = Column("evicted_tokens", "Evicted tokens", "tokens", "Removed from a tier to make room.")
_RECOMPUTED = Column(
    "recomputed_tokens",
    "Recomputed tokens",
    "tokens",
    "Missed because they had been evicted. They count against the entity that asked for them again.",
)
_BY_OTHERS = Column(
    "recomputed_for_others",
    "Recomputed because of others",
    "tokens",
    "Recomputed tokens that were evicted to make room for another entity.",
)
_PAIRS = (
    Column("displaced_by", "Evicted by", "text", "The entity whose request needed the room."),
    Column("entity", "Owner", "text", "The entity whose state was evicted."),
    columns.ENGINE,
    _EVICTED,
    _RECOMPUTED,
    Column(
        "inferred",
        "Inferred",
        "flag",
        "The engine did not say who needed the room, so this is the next entity to store on that replica "
        "within a minute. In a batch of several entities it may be the wrong one.",
    ),
)
_OCCUPANCY = (
    columns.ENGINE,
    columns.REPLICA,
    columns.TIER,
    columns.OWNER,
    Column("tokens", "Resident tokens", "tokens", "Stored and not evicted."),
    Column(
        "share",
        "Of capacity",
        "share",
        "The share of device memory. Unknown if lost evictions put the total over capacity.",
    ),
)


def eviction_totals(
    reader: LedgerReader, filters: Filters = NO_FILTERS, project: str | None = None
) -> Report:
    """The figures of `noisy_neighbours`, without its tables."""
    filters = narrow_to_project(reader, filters, project)
    pairs = _eviction_pairs(reader, filters, _start_of_tracing(reader, filters))
    return Report("Evicted and recomputed tokens", coverage(reader, whole_entity(filters)), _figures(pairs))


def noisy_neighbours(
    reader: LedgerReader, filters: Filters = NO_FILTERS, project: str | None = None
) -> Report:
    """A limited viewer sees who evicted its own state, and not whom it evicted.

    A project narrows only the recomputed tokens, since an eviction names just an entity.
    """
    senders = narrow_to_project(reader, filters, project)
    filters = whole_entity(senders)
    traced_since = _start_of_tracing(reader, filters)
    pairs = _eviction_pairs(reader, senders, traced_since)
    covered = coverage(reader, filters)
    occupancy_filters = filters
    held = resident(reader, occupancy_filters)
    notes = [_ENTITY_ONLY_NOTE] if project else []
    if traced_since > filters.period.start:
        notes.append(
            f"Only from {format_instant(traced_since)}, the newest {MAX_SAMPLED_REQUESTS:,} requests, are "
            "misses and unreported evictions traced to who needed the room. "
            "Choose an earlier period to trace others."
        )
    if not held.value("tokens"):
        last = request_times(reader, Filters(filters.period))[1]
        if last is not None:
            occupancy_filters = Filters(Period(filters.period.start, last + 1), filters.entities)
            held = resident(reader, occupancy_filters)
            notes.append(
                f"Nothing is resident at the period's end, so occupancy is as of {format_instant(last)}."
            )
    if not held.coverage.complete:
        notes.append("Events are missing since a replica started, so its occupancy may be wrong.")
    return Report(
        "Noisy neighbours",
        covered,
        _figures(pairs),
        [
            Table(
                "evictions",
                "Who evicted whom",
                _PAIRS,
                pairs,
                covered.empty_message("evictions under memory pressure"),
            ),
            Table(
                "occupancy",
                "Occupancy",
                _OCCUPANCY,
                _occupancy(reader, occupancy_filters, held),
                held.tables[0].empty,
            ),
            Table(
                "projects",
                "Recomputed by project",
                (ENTITY, PROJECT, _RECOMPUTED, Column("requests", "Requests", "count")),
                _recomputed_by_project(reader, senders),
                covered.empty_message("tokens that were recomputed after an eviction"),
            ),
            Table(
                "daily",
                f"{'Own state evicted' if filters.entities else 'Evicted'} and recomputed each day",
                (Column("day_ms", "Day", "time"), _EVICTED, _RECOMPUTED),
                _daily(reader, senders),
                covered.empty_message("evictions under memory pressure"),
                detail=True,
                charted=(_EVICTED.key, _RECOMPUTED.key),
            ),
        ],
        notes,
    )


def _figures(pairs: list[dict[str, Any]]) -> list[Figure]:
    totals = {each.key: sum(row[each.key] for row in pairs) for each in (_EVICTED, _RECOMPUTED)}
    totals[_BY_OTHERS.key] = sum(
        row[_RECOMPUTED.key] for row in pairs if row["displaced_by"] not in (None, row["entity"])
    )
    return [Figure.of(each, totals) for each in (_EVICTED, _RECOMPUTED, _BY_OTHERS)]


def _start_of_tracing(reader: LedgerReader, filters: Filters) -> int:
    return start_of_newest_requests(reader, Filters(filters.period), MAX_SAMPLED_REQUESTS)


def _recomputed_by_project(reader: LedgerReader, filters: Filters) -> list[dict[str, Any]]:
    return reader.rows(
        f"""SELECT entity, project, sum(tokens) AS recomputed_tokens, sum(first_of_cause) AS requests
        FROM {roll_up_sql("misses", filters.period)}
        WHERE cause = 'evicted' AND {filters.entity_condition("entity")}
        GROUP BY entity, project ORDER BY recomputed_tokens DESC, entity, project""",
        filters,
    )


def _daily(reader: LedgerReader, senders: Filters) -> list[dict[str, Any]]:
    """Counts the chosen entities' own state, whoever evicted it."""
    owners, period = whole_entity(senders), senders.period
    days, sent = LocalDays(reader, owners), senders.entity_condition("entity")
    return reader.rows(
        f"""SELECT {days.start_sql} AS day_ms,
            sum(evicted) AS evicted_tokens, sum(recomputed) AS recomputed_tokens
        FROM (
            SELECT at_ms, tokens AS evicted, 0 AS recomputed
            FROM {roll_up_sql("evictions", period, days.cuts)}
            WHERE cause = 'pressure' AND {owners.entity_condition("owner")}
            UNION ALL SELECT at_ms, 0, if(cause = 'evicted', tokens, 0)
            FROM {roll_up_sql("misses", period, days.cuts)} WHERE {sent}
        ) GROUP BY 1 ORDER BY 1""",
        senders,
    )


def _eviction_pairs(reader: LedgerReader, filters: Filters, traced_since: int) -> list[dict[str, Any]]:
    """Every eviction may be needed to name who caused a miss, but only the viewer's own are counted."""
    traced = Period(traced_since, filters.period.end)
    with reader.scan_period(traced):
        sql = f"SELECT min(when_ms) AS at_ms FROM misses WHERE cause = 'evicted' AND {filters.where()}"
        evicted_since = reader.row(sql, replace(filters, period=traced))["at_ms"] or traced_since
    with reader.scan_between(min(evicted_since, traced_since), traced.end + _NEXT_STORE_WITHIN_MS):
        return reader.rows(_pairs_sql(filters, traced_since), filters)


def _pairs_sql(filters: Filters, traced_since: int) -> str:
    in_period, untraced = (
        f"at_ms >= {traced_since} AND at_ms < $end_ms",
        Period(filters.period.start, traced_since),
    )
    senders, parties = "true", ["entity", "displaced_by"]
    if isinstance(filters, ProjectFilters):
        senders, parties = filters.entity_condition("entity"), ["entity"]
    return f"""WITH unattributed AS MATERIALIZED (
            SELECT boot, at_ms, engine, entity, sum(evicted) AS evicted, sum(recomputed) AS recomputed FROM (
                SELECT boot, at_ms, engine, owner AS entity, tokens AS evicted, 0 AS recomputed
                FROM evictions WHERE cause = 'pressure' AND displaced_by IS NULL AND {in_period}
                UNION ALL SELECT boot, when_ms, engine, entity, 0, tokens
                FROM misses WHERE cause = 'evicted' AND {in_period} AND {senders}
            ) GROUP BY ALL
        ), pressure AS MATERIALIZED (
            SELECT boot, at_ms, min(entry) AS entry, min(displaced_by) AS reported
            FROM {unrestricted_table("evictions")} SEMI JOIN unattributed USING (boot, at_ms)
            WHERE cause = 'pressure' AND at_ms < $end_ms GROUP BY ALL
        ), attributions AS (
            SELECT boot, at_ms, reported AS evictor, false AS inferred
            FROM pressure WHERE reported IS NOT NULL
            UNION ALL SELECT unreported.boot, unreported.at_ms,
                CASE WHEN next_store.at_ms <= unreported.at_ms + {_NEXT_STORE_WITHIN_MS}
                    THEN writer_entity END, true
            FROM (FROM pressure WHERE reported IS NULL) AS unreported ASOF JOIN (
                SELECT boot, entry, at_ms, writer_entity FROM {unrestricted_table("stores")}
                SEMI JOIN (FROM pressure WHERE reported IS NULL) USING (boot) WHERE tier = 'device'
            ) AS next_store ON next_store.boot = unreported.boot AND next_store.entry > unreported.entry
        )
        FROM (
            SELECT displaced_by, entity, engine, sum(evicted) AS evicted_tokens,
                sum(recomputed) AS recomputed_tokens, bool_or(inferred) AS inferred
            FROM (
                SELECT displaced_by, owner AS entity, engine, sum(tokens) AS evicted, 0 AS recomputed,
                    false AS inferred
                FROM {roll_up_sql("evictions", filters.period)}
                WHERE cause = 'pressure' AND displaced_by IS NOT NULL
                GROUP BY 1, 2, 3
                UNION ALL SELECT NULL, owner, engine, tokens, 0, false
                FROM {roll_up_sql("evictions", untraced)}
                WHERE cause = 'pressure' AND displaced_by IS NULL
                UNION ALL SELECT NULL, entity, engine, 0, tokens, false FROM {roll_up_sql("misses", untraced)}
                WHERE cause = 'evicted' AND {senders}
                UNION ALL SELECT evictor, entity, engine, evicted, recomputed,
                    evictor IS NOT NULL AND inferred
                FROM unattributed LEFT JOIN attributions USING (boot, at_ms)
            ) GROUP BY 1, 2, 3
        ) WHERE {whole_entity(filters).entity_condition(*parties)}
        ORDER BY recomputed_tokens DESC, evicted_tokens DESC, engine, displaced_by, entity"""


def _occupancy(reader: LedgerReader, filters: Filters, held: Report) -> list[dict[str, Any]]:
    newest = """SELECT engine, replica, capacity_tokens FROM starts WHERE at_ms < $end_ms ORDER BY at_ms"""
    capacity = {
        (row["engine"], row["replica"], "device"): row["capacity_tokens"]
        for row in reader.rows(newest, filters)
    }
    tokens: Counter[tuple[Any, ...]] = Counter()
    for row in held.table("copies").rows:
        tokens[row["engine"], row["replica"], row["tier"], row["owner"]] += row["tokens"]
    filled: Counter[tuple[Any, ...]] = Counter()
    for key, count in tokens.items():
        filled[key[:3]] += count
    rows = []
    for key, count in sorted(tokens.items(), key=lambda item: (item[0][:3], -item[1])):
        room = capacity.get(key[:3])
        values = (*key, count, count / room if room and filled[key[:3]] <= room else None)
        rows.append({column.key: value for column, value in zip(_OCCUPANCY, values, strict=True)})
    return rows
