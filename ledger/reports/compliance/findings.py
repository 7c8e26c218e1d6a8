"""The findings report: events that violated the policy then in force, or that could not be judged."""

from collections import Counter, defaultdict
from typing import Any

from cacheledger.core.policy.verdicts import EXPLANATIONS
from ledger.analytics.coverage import coverage
from ledger.analytics.projections.rollups.sums import roll_up_sql
from ledger.analytics.reader import NO_FILTERS, Filters, LedgerReader
from ledger.analytics.residency import RESIDENCY_CODE, residency_findings
from ledger.analytics.severity import SEVERITIES, FindingKind
from ledger.reports import columns, row_filters
from ledger.reports.compliance.ranked_findings import worst_first
from ledger.reports.compliance.transfers import IS_RESIDENCY_FINDING
from ledger.reports.descriptions import explain_finding
from ledger.reports.display_names import finding_title
from ledger.reports.local_days import LocalDays
from ledger.reports.model import FIRST_PAGE, Column, Figure, Page, Report, Table

_FIELDS = Column("fields", "Settings", "text", "The fields of the cache contract that drifted.", True)
_EXPLANATION = Column("explanation", "Explanation", detail=True)
_IDENTITY = (columns.FINDING, columns.CERTAINTY, columns.OWNER, columns.WRITER_ENTITY, columns.RECIPIENT)
_JURISDICTIONS = columns.as_details(columns.OWNER_PLACE, columns.ENGINE_PLACE, columns.RECIPIENT_PLACE)
_GROUP_KEYS = (*_IDENTITY, columns.OUTCOME, columns.ENGINE, *_JURISDICTIONS, _FIELDS)
_GROUPS = (
    *_GROUP_KEYS,
    columns.FINDINGS,
    *columns.as_details(columns.TOKENS, Column("first_ms", "First", "time")),
    Column("last_ms", "Last", "time"),
    _EXPLANATION,
    columns.SENSITIVITY,
    columns.SEVERITY,
)
_ENTRIES = (
    columns.AT,
    *_IDENTITY,
    columns.TOKENS,
    columns.REQUEST,
    *columns.as_details(columns.WRITER, columns.OUTCOME, columns.TYPE),
    columns.SENSITIVITY,
    *columns.as_details(columns.SCOPE, columns.ENGINE),
    *_JURISDICTIONS,
    *columns.as_details(_FIELDS, columns.POLICY, columns.LOG, columns.ENTRY),
)
_BY_SEVERITY = [
    Column(each, each.capitalize(), "count", f"Findings of {each} severity.") for each in SEVERITIES
]
_VERDICTS = (
    Column("violations", "Violations", "count", "Findings that broke the policy then in force."),
    Column(
        "unknowns", "Undecided", "count", "A fact that the rule needs is missing, so the verdict is unknown."
    ),
    Column("prevented", "Prevented", "count", "Stopped by an engine, and not counted as violations."),
)
_DAYS = (columns.DAY, columns.FINDINGS, _VERDICTS[0], *_BY_SEVERITY)
_FINDINGS_SQL = "coalesce(sum(entries) FILTER (previous_ms IS NULL OR previous_ms < $start_ms), 0)"

ANY_PLACE = "residency"
"""A value of the `code` filter that matches every residency finding."""
ANY_REUSE = "reuse"
"""Likewise for the rules that a reuse can break."""
_REUSE_CODES = ("cross_entity", "out_of_scope", "salt_ignored", "residency_served", "residency_consumer")
CHOICES = {
    "severity": list[str](SEVERITIES),
    "verdict": ["violation", "unknown", "prevented"],
    "code": [*dict.fromkeys(code for code, _ in EXPLANATIONS), RESIDENCY_CODE, ANY_PLACE, ANY_REUSE],
}
_CONDITIONS = {
    **row_filters.equality_conditions(*columns.PARTIES, "engine", "sensitivity"),
    "verdict": "if(outcome = 'prevented', outcome, certainty) = $verdict",
    "code": f"""CASE $code WHEN '{ANY_PLACE}' THEN {IS_RESIDENCY_FINDING}
        WHEN '{ANY_REUSE}' THEN code IN {_REUSE_CODES} ELSE code = $code END""",
    "severity": "true",  # It is derived from the rows, so `_with_severity` applies it.
}


def findings(
    reader: LedgerReader,
    filters: Filters = NO_FILTERS,
    page: Page = FIRST_PAGE,
    only: row_filters.RowFilter = row_filters.ALL_ROWS,
) -> Report:
    """Lists findings in groups and one by one, the most severe first."""
    row_filters.check_choices(only, CHOICES)
    groups, covered = finding_groups(reader, filters, only), coverage(reader, filters)
    recorded = [row for row in groups if row["code"] != RESIDENCY_CODE]
    entries, total = worst_first(reader, filters, page, recorded, _condition(filters, only), _ENTRIES, only)
    for row in entries:
        row |= {"explanation": explain_finding(row), "severity": FindingKind.of(row).severity}
    empty = covered.empty_message("such findings" if only else "findings")
    totals = count_findings(groups)
    tables = [
        Table("groups", "By kind and party, most severe first", _GROUPS, groups, empty),
        Table(
            "entries",
            "Each finding, most severe first",
            (*_ENTRIES, _EXPLANATION, columns.SEVERITY),
            entries,
            "No single entry has a finding." if groups else empty,
            page,
            total,
            violations={} if "verdict" in only else {"verdict": "violation"},
        ),
        Table(
            "days",
            "By day",
            _DAYS,
            _by_day(reader, filters, only) if recorded else [],
            empty,
            detail=True,
            charted=("findings", "violations"),
        ),
    ]
    figures = [Figure.of(each, totals) for each in (*_BY_SEVERITY[:2], *_VERDICTS)]
    listed = {(row["code"], row["certainty"]) for row in entries}  # Only an entry names its drifted fields.
    explained = [*entries, *(row for row in groups if (row["code"], row["certainty"]) not in listed)]
    notes = dict.fromkeys(
        f"{finding_title(row['code'], row['certainty'])}: {row['explanation']}" for row in explained
    )
    return Report("Findings", covered, figures, tables, list(notes))


def finding_groups(
    reader: LedgerReader, filters: Filters, only: row_filters.RowFilter = row_filters.ALL_ROWS
) -> list[dict[str, Any]]:
    """Sums the findings by kind and party, the most severe first. It reads only the roll-ups."""
    keys = ", ".join(column.key for column in (*_GROUP_KEYS, columns.SENSITIVITY))
    groups = reader.rows(
        f"""SELECT {keys}, sum(entries) AS entries, sum(tokens) AS tokens, {_FINDINGS_SQL} AS findings,
            min(first_ms) AS first_ms, max(last_ms) AS last_ms
        FROM {roll_up_sql("findings", filters.period)} WHERE {_condition(filters, only)} GROUP BY ALL
        ORDER BY tokens DESC NULLS LAST, findings DESC, {keys}""",
        filters,
        **only,
    )
    for row in groups:
        row["explanation"] = explain_finding(row)
    groups += (
        dict.fromkeys(column.key for column in _GROUPS) | row
        for row in residency_findings(reader, filters)
        for facts in [row | {"verdict": row["certainty"], "severity": only.get("severity")}]
        if all((facts.get(key) or row_filters.NO_VALUE) == value for key, value in only.items())
    )
    return sorted(_with_severity(groups, only), key=lambda row: FindingKind.of(row).rank)


def count_findings(groups: list[dict[str, Any]]) -> Counter[str]:
    """Counts these groups' findings: in all, by verdict and by severity."""
    counts: Counter[str] = Counter()
    for row in groups:
        verdict = "prevented" if row["outcome"] == "prevented" else f"{row['certainty']}s"
        counts.update(dict.fromkeys(("findings", verdict, row["severity"]), row["findings"]))
    return counts


def _condition(filters: Filters, only: row_filters.RowFilter) -> str:
    return " AND ".join([filters.where(*columns.PARTIES), *(_CONDITIONS[key] for key in only)])


def _with_severity(rows: list[dict[str, Any]], only: row_filters.RowFilter) -> list[dict[str, Any]]:
    rated = (row | {"severity": FindingKind.of(row).severity} for row in rows)
    return [row for row in rated if only.get("severity") in (None, row["severity"])]


def _by_day(reader: LedgerReader, filters: Filters, only: row_filters.RowFilter) -> list[dict[str, Any]]:
    """A finding counts on its first day in the period. One about the ledger's own place has no day."""
    days = LocalDays(reader, filters)
    rows = reader.rows(
        f"""SELECT {days.start_sql} AS day_ms, {", ".join(FindingKind._fields)}, {_FINDINGS_SQL} AS findings
        FROM {roll_up_sql("findings", filters.period, days.cuts)} WHERE {_condition(filters, only)}
        GROUP BY ALL ORDER BY day_ms""",
        filters,
        **only,
    )
    by_day = defaultdict(list)
    for row in _with_severity(rows, only):
        by_day[row["day_ms"]].append(row)
    return [
        {column.key: counts[column.key] for column in _DAYS} | {"day_ms": day}
        for day, groups in by_day.items()
        if (counts := count_findings(groups))["findings"]
    ]
