"""The processing and retention record: what is cached, where, for whom and how long, against the policy."""

from collections import defaultdict
from typing import Any, get_args

from msgspec.structs import replace

from cacheledger.core.policy.labelling import widest_scope
from cacheledger.core.policy.model import Policy, SensitivityRule
from cacheledger.core.scopes import Sensitivity
from cacheledger.core.times import Period
from ledger.analytics.coverage import Coverage, coverage
from ledger.analytics.projections.rollups.sums import roll_up_sql
from ledger.analytics.reader import NO_FILTERS, Filters, LedgerReader
from ledger.analytics.severity import SEVERITIES, FindingKind
from ledger.reports import columns
from ledger.reports.compliance.lifetimes import (
    GRACE_MS,
    OVERDUE_COPY,
    lifetime_changes,
    lifetime_sql,
    never_evicted_sql,
)
from ledger.reports.export import UNKNOWN
from ledger.reports.model import Column, Figure, Report, Table

_KEYS = "owner, sensitivity, engine, tier"
_STORED = Column("stored_tokens", "Stored", "tokens", "Cached in the period. Each copy counts.")
_HELD = Column("held_tokens", "Still held", "tokens", "Still in a cache at the period's end.")
_OVERDUE = Column(
    "overdue_tokens",
    "Kept too long",
    "tokens",
    "Held for over a minute past their lifetime.",
)
_LATE = Column("late_tokens", "Served after expiry", "tokens", "Reused when their lifetime had ended.", True)
_LONGEST = Column(
    "longest_ms",
    "Longest kept",
    "duration",
    "Until it left the cache, its engine stopped, or the last event.",
)
_UNLIMITED = Column(
    "unlimited_tokens", "Stored with no lifetime", "tokens", "Neither label nor policy sets one.", True
)
_RECORD = (
    columns.OWNER,
    columns.SENSITIVITY,
    Column("types", "Content", "text", "What these parts of prompts are.", True),
    Column("scopes", "Scopes", "text", "Who may reuse them, by their labels.", True),
    columns.ENGINE,
    columns.ENGINE_PLACE,
    columns.TIER,
    Column("tier_allowed", "May be held there", "flag", "By the policy at the period's end.", True),
    Column("encrypted", "Encrypted", "flag", "As the operator declares in the policy.", True),
    Column("consumers", "Served to", "text", "The entities whose requests reused them."),
    _STORED,
    _HELD,
    Column("declared_ms", "Lifetime", "duration", "The longest that a label or the policy set."),
    _LONGEST,
    _OVERDUE._replace(detail=True),
    _LATE,
    _UNLIMITED,
    Column("state", "Status", "text", "No limit means that some of this data has no lifetime."),
    columns.SEVERITY,
)
_DECLARED = (
    columns.SENSITIVITY,
    Column("scope", "Widest scope", "text", "By the policy at the period's end."),
    Column("scopes", "Scopes seen"),
    Column("tiers_declared", "May be held in"),
    Column("tiers", "Was held in"),
    Column("declared_ms", "Longest allowed", "duration", "The policy's ceiling. A label may set less."),
    _LONGEST,
    _OVERDUE,
)
_EXPIRED_BREACH = (
    "Some data outlived its lifetime in entries that have expired. Its status says so, but its tokens can "
    "no longer be counted."
)
_SUMS = ("stored_tokens", "held_tokens", "overdue_tokens", "late_tokens", "unlimited_tokens")


def retention(reader: LedgerReader, filters: Filters = NO_FILTERS) -> Report:
    policy = reader.policies.at(min(filters.period.end - 1, reader.now)).policy
    groups = defaultdict(list)
    for row in (*_period_rows(reader, filters), *_never_evicted_rows(reader, filters)):
        groups[tuple(row[key] for key in _KEYS.split(", "))].append(row)
    record = [
        _record_row(policy, group) for _, group in sorted(groups.items(), key=lambda each: repr(each[0]))
    ]
    record.sort(key=lambda row: (*SEVERITIES, None).index(row["severity"]))
    covered = _retention_coverage(
        reader, filters, min(_known_values(record, "since_ms"), default=filters.period.start)
    )
    totals = {key: sum(row[key] for row in record) for key in _SUMS}
    tables = [
        Table(
            "record",
            "By owner, engine and kind of memory",
            _RECORD,
            record,
            covered.empty_message("cached prompts"),
        ),
        Table(
            "sensitivities",
            "What the policy allows, and what happened",
            _DECLARED,
            _declared_rows(policy, record),
        ),
    ]
    figures = [
        Figure.of(each._replace(detail=False), totals)
        for each in (_STORED, _HELD, _UNLIMITED, _OVERDUE, _LATE)
    ]
    note = "When data leaves a cache, its space is freed. That does not show that it was overwritten."
    breaches = [row.pop("expired_breach") for row in record]
    notes = [_EXPIRED_BREACH, note] if any(breaches) else [note]
    return Report("Processing and retention record", covered, figures, tables, notes)


def _retention_coverage(reader: LedgerReader, filters: Filters, oldest_ms: int) -> Coverage:
    """Adds earlier gaps to the coverage, since an eviction lost then leaves its segment counted as held."""
    covered = coverage(reader, filters)
    if oldest_ms >= filters.period.start:
        return covered
    before = coverage(reader, Filters(Period(oldest_ms, filters.period.start), zone=filters.zone)).holes
    lost = [gap for gap in before if gap.kind in ("gap", "dropped") and gap not in covered.holes]
    return replace(covered, complete=covered.complete and not lost, holes=[*covered.holes, *lost])


def _period_rows(reader: LedgerReader, filters: Filters) -> list[dict[str, Any]]:
    """Sums come from the roll-ups. Single events are read where some may have outlived their lifetime."""
    owned, starts = filters.entity_condition("owner"), lifetime_changes(reader)
    stored, first, last = (
        lifetime_sql(reader, each) for each in ("at_ms", "first_written_ms", "last_written_ms")
    )
    spans_a_change = " OR ".join(
        ["false", *(f"(first_written_ms < {at} AND last_written_ms >= {at})" for at in starts)]
    )

    def unsure(grace_ms: int) -> str:
        test = f"longest_ms > {first} + {grace_ms} OR {spans_a_change}"
        return f"""min(first_ms) FILTER ({test}) AS unsure_from, max(last_ms) FILTER ({test}) AS unsure_until,
            bool_or(longest_ms > least({first}, {last}) + {grace_ms}
                AND first_ms < {reader.snapshot.expiry.before}) AS expired_breach"""

    stores, evictions, reuses = (
        reader.rows(query, filters)
        for query in (
            f"""SELECT {_KEYS}, type, scope, sum(tokens) AS stored_tokens, max({stored}) AS declared_ms,
                sum(tokens) FILTER ({stored} IS NULL) AS unlimited_tokens
            FROM {roll_up_sql("stores", filters.period, starts)} WHERE {owned} GROUP BY ALL""",
            f"""SELECT {_KEYS}, max(longest_ms) AS longest_ms, max(greatest({first}, {last})) AS declared_ms,
                bool_or({first} IS NULL OR {last} IS NULL) AS unlimited, {unsure(GRACE_MS)}
            FROM (FROM {roll_up_sql("evictions", filters.period)} WHERE {owned}) AS sums GROUP BY ALL""",
            f"""SELECT {_KEYS}, coalesce(consumer, '{UNKNOWN}') AS consumer, max(longest_ms) AS longest_ms,
                {unsure(0)}
            FROM (FROM {roll_up_sql("reuses", filters.period)} WHERE {owned}) AS sums
            GROUP BY {_KEYS}, sums.consumer""",
        )
    )
    age, lifetime = "at_ms - written_ms", lifetime_sql(reader, "written_ms")
    overdue = f"""max({lifetime}) AS declared_ms, bool_or({lifetime} IS NULL) AS unlimited,
        sum(tokens) FILTER ({age} > {lifetime} + {GRACE_MS}) AS overdue_tokens FROM evictions"""
    late = f"sum(tokens) FILTER ({age} > {lifetime}) AS late_tokens FROM reuses"
    rows = [
        *(*stores, *evictions, *reuses),
        *_single_events(reader, filters, evictions, overdue),
        *_single_events(reader, filters, reuses, late),
    ]
    limit = reader.viewer.entities
    return [row for row in rows if limit is None or row["owner"] in limit]


def _single_events(
    reader: LedgerReader, filters: Filters, sums: list[dict[str, Any]], select: str
) -> list[dict[str, Any]]:
    """Runs the query on the span of time about which the sums are unsure, if there is one."""
    if not (firsts := _known_values(sums, "unsure_from")):
        return []
    period = filters.period
    span = Period(
        max(min(firsts), period.start), min(max(_known_values(sums, "unsure_until")) + 1, period.end)
    )
    with reader.scan_period(span):
        sql = f"SELECT {_KEYS}, {select} WHERE {filters.where('owner')} GROUP BY ALL"
        return reader.rows(sql, Filters(span, filters.entities))


def _never_evicted_rows(reader: LedgerReader, filters: Filters) -> list[dict[str, Any]]:
    never_evicted, parameters = never_evicted_sql(reader, filters)
    return reader.rows(
        f"""SELECT {_KEYS}, type, scope, sum(tokens) FILTER (kept) AS held_tokens, min(at_ms) AS since_ms,
            max(age_ms) AS longest_ms, max(declared_ms) AS declared_ms,
            bool_or(declared_ms IS NULL) AS unlimited, sum(tokens) FILTER ({OVERDUE_COPY}) AS overdue_tokens
        FROM {never_evicted} GROUP BY ALL""",
        filters,
        **parameters,
    )


def _known_values(rows: list[dict[str, Any]], key: str) -> list[Any]:
    return [row[key] for row in rows if row.get(key) is not None]


def _record_row(policy: Policy, group: list[dict[str, Any]]) -> dict[str, Any]:
    merged: dict[str, Any] = {key: group[0][key] for key in _KEYS.split(", ")}
    merged |= {key: sum(_known_values(group, key)) for key in _SUMS}
    merged |= {f"{key}s": sorted({*_known_values(group, key)}) for key in ("type", "scope", "consumer")}
    engine, tier, declared = merged["engine"], merged["tier"], _known_values(group, "declared_ms")
    merged |= {
        "engine_place": policy.engine_place(engine),
        "tier_allowed": tier in policy.tiers_for(engine, merged["sensitivity"]),
        "encrypted": policy.engines[engine].encrypted.get(tier) if engine in policy.engines else None,
        "declared_ms": int(max(declared)) if declared else None,
        "longest_ms": max(_known_values(group, "longest_ms"), default=None),
        "since_ms": min(_known_values(group, "since_ms"), default=None),
    }
    merged["expired_breach"] = any(_known_values(group, "expired_breach"))
    if merged["overdue_tokens"] or merged["late_tokens"] or merged["expired_breach"]:
        state = "kept_too_long"
    elif not merged["tier_allowed"]:
        state = "tier_forbidden"
    elif merged["unlimited_tokens"] or any(_known_values(group, "unlimited")) or not declared:
        state = "no_limit"
    else:
        state = "within_lifetime"
    is_breach = state in ("kept_too_long", "tier_forbidden")
    return merged | {
        "state": state,
        "severity": FindingKind(state, merged["sensitivity"]).severity if is_breach else None,
    }


def _declared_rows(policy: Policy, record: list[dict[str, Any]]) -> list[dict[str, Any]]:
    rows = []
    for level in get_args(Sensitivity):
        rule = policy.sensitivities.get(level) or SensitivityRule()
        seen = [row for row in record if row["sensitivity"] == level]
        rows.append(
            {
                "sensitivity": level,
                "scope": widest_scope(policy, level),
                "scopes": sorted({scope for row in seen for scope in row["scopes"]}),
                "tiers_declared": list(rule.tiers),
                "tiers": sorted({row["tier"] for row in seen}),
                "declared_ms": None if rule.longest_ttl_s is None else rule.longest_ttl_s * 1000,
                "longest_ms": max(_known_values(seen, "longest_ms"), default=None),
                "overdue_tokens": sum(row["overdue_tokens"] for row in seen),
            }
        )
    return rows
