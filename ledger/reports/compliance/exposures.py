"""The exposures report: whose non-public cached state was served to whom."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, get_args

from cacheledger.core.scopes import DeclaredScope, Sensitivity
from ledger.analytics.coverage import coverage
from ledger.analytics.coverage_wording import pluralize
from ledger.analytics.lake.scans import HistoryScan
from ledger.analytics.projections.rollups.sums import roll_up_sql
from ledger.analytics.reader import NO_FILTERS, Filters, LedgerReader
from ledger.reports import columns, row_filters
from ledger.reports.compliance.history_scans import newest_exposures
from ledger.reports.local_days import LocalDays
from ledger.reports.model import FIRST_PAGE, Column, Figure, Page, Report, Table

_TOKEN_MEASURES = (
    Column(
        "exposures",
        "All reuses",
        "count",
        "Exposures: reuses of data that is not public, whoever was served.",
    ),
    Column("tokens", "Tokens reused", "tokens", "The tokens served in those reuses."),
    Column(
        "violation_tokens", "In violation", "tokens", "The tokens served in the reuses that broke a rule."
    ),
    *columns.as_details(
        Column(
            "out_of_scope_tokens",
            "Out of scope",
            "tokens",
            "Served outside their scope or entity without permission.",
        ),
        Column(
            "undecided_tokens",
            "Undecided",
            "tokens",
            "Served in reuses that lack a fact needed for a verdict.",
        ),
    ),
)
_VERDICT_COUNTS = (
    Column("violations", "Broke a rule", "count", "Reuses that violated the policy then in force."),
    Column("unknowns", "Could not be judged", "count", "They broke no known rule, but a fact is missing."),
    Column(
        "allowed",
        "Allowed",
        "count",
        "The policy allows them, as when a conversation reuses its own history.",
    ),
)
_MEASURES = (*_TOKEN_MEASURES, *_VERDICT_COUNTS)
_JURISDICTIONS = (columns.OWNER_PLACE, columns.ENGINE_PLACE, columns.RECIPIENT_PLACE)
_GROUPS = (columns.OWNER, columns.RECIPIENT, columns.SENSITIVITY, columns.SCOPE, *_JURISDICTIONS)
_BREAKDOWNS = (
    ("owners", "By owner", [columns.OWNER]),
    ("consumers", "By recipient", [columns.RECIPIENT]),
    ("pairs", "By owner and recipient", [columns.OWNER, columns.RECIPIENT]),
    ("sensitivities", "By sensitivity", [columns.SENSITIVITY]),
    ("scopes", "By scope", [columns.SCOPE]),
    ("places", "By jurisdiction", _JURISDICTIONS),
)
_ENTRIES = (
    columns.AT,
    columns.OWNER,
    columns.RECIPIENT,
    columns.TOKENS,
    Column("violation", "Broke a rule", "flag", "Whether the reuse broke the policy then in force."),
    columns.REQUEST,
    columns.LOG,
    columns.ENTRY,
    Column("undecided", "Undecided", "flag", "Whether information needed for a verdict is missing.", True),
    columns.SENSITIVITY,
    *columns.as_details(columns.SCOPE),
    columns.WRITER_ENTITY,
    *columns.as_details(
        columns.WRITER,
        columns.ENGINE,
        columns.TIER,
        *_JURISDICTIONS,
        columns.POLICY,
        columns.TYPE,
    ),
)
EXPOSURE_NOTE = (
    "A reuse hands nobody another's text. It can confirm a guess at that text, because the answer comes "
    "faster and says how much was cached."
)

CHOICES = {
    "sensitivity": list(get_args(Sensitivity)),
    "scope": [each for each in get_args(DeclaredScope) if each != "public"],
    "verdict": ["violation", "out_of_scope", "undecided"],
}
_CONDITIONS = {
    **row_filters.equality_conditions("owner", "consumer", "sensitivity"),
    "scope": "list_contains(string_split(scope, '+'), $scope)",
    "place": "$place IN (owner_place, engine_place, consumer_place)",
    "verdict": """CASE $verdict WHEN 'violation' THEN violation WHEN 'undecided' THEN undecided
        ELSE out_of_scope END""",
}


def exposures(
    reader: LedgerReader,
    filters: Filters = NO_FILTERS,
    page: Page = FIRST_PAGE,
    only: row_filters.RowFilter = row_filters.ALL_ROWS,
) -> Report:
    chosen = _validate_filter(reader, only)
    condition = " AND ".join(
        ["exposure", filters.entity_condition(*columns.PARTIES), *(_CONDITIONS[key] for key in chosen)]
    )
    keys = ", ".join(column.key for column in _GROUPS)
    sums = ", ".join(f"coalesce(sum({column.key}), 0) AS {column.key}" for column in _MEASURES)
    local_days = LocalDays(reader, filters)
    total, *rest = reader.rows(
        f"""WITH daily AS (
            SELECT {keys}, {local_days.start_sql} AS day_ms, sum(events) AS exposures,
                sum(tokens) AS tokens,
                sum(tokens) FILTER (violation) AS violation_tokens,
                sum(tokens) FILTER (out_of_scope) AS out_of_scope_tokens,
                sum(tokens) FILTER (undecided) AS undecided_tokens,
                sum(events) FILTER (violation) AS violations,
                sum(events) FILTER (undecided AND NOT violation) AS unknowns,
                sum(events) FILTER (NOT undecided AND NOT violation) AS allowed
            FROM {roll_up_sql("reuses", filters.period, local_days.cuts)} WHERE {condition} GROUP BY ALL
        )
        SELECT * FROM (
            SELECT grouping(owner, day_ms) AS level, {keys}, day_ms, {sums}
            FROM daily GROUP BY GROUPING SETS ((), ({keys}), (day_ms))
        ) ORDER BY level DESC, day_ms, violation_tokens DESC, tokens DESC, {keys}""",
        filters,
        **chosen,
    )
    covered = coverage(reader, filters)
    empty = covered.empty_message("such exposures" if chosen else "exposures")
    groups, days = ([row for row in rest if (row["day_ms"] is None) == whole] for whole in (True, False))
    condition += f" AND {filters.where()}"
    scan, entries = HistoryScan(reader), []
    if groups:
        with newest_exposures(scan, filters, page, chosen, days):
            entries = columns.newest_first(reader, filters, page, "reuses", condition, _ENTRIES, **chosen)
    trend = ("tokens", "violation_tokens")
    tables = [
        Table(
            "groups",
            "By party, sensitivity and jurisdiction",
            (*_GROUPS, *_MEASURES),
            groups,
            empty,
            detail=True,
        ),
        *(
            Table(
                key,
                title,
                (*by, *_MEASURES),
                _sum_by(groups, by),
                empty,
                detail=not groups and key != "pairs",
            )
            for key, title, by in _BREAKDOWNS
        ),
        Table("days", "By day", (columns.DAY, *_MEASURES), days, empty, detail=True, charted=trend),
        Table(
            "entries",
            "Each reuse, newest first",
            _ENTRIES,
            entries,
            empty,
            page,
            total["exposures"],
            violations={} if "verdict" in chosen else {"verdict": "violation"},
        ),
    ]
    figures = [Figure.of(each, total) for each in (*_VERDICT_COUNTS, *_TOKEN_MEASURES)]
    lead = [_describe(total, groups)] if groups and "verdict" not in chosen else []
    return Report("Exposures", covered, figures, tables, [EXPOSURE_NOTE, *scan.notes], introduction=lead)


def _describe(sums: dict[str, Any], groups: list[dict[str, Any]]) -> str:
    """Says how many reuses broke a rule, and what the others are."""
    total, broke, unknown, allowed = (sums[key] for key in ("exposures", "violations", "unknowns", "allowed"))
    sentences = [f"{broke:,} of {pluralize(total, 'reuse')} of non-public data broke a rule."]
    if unknown:
        sentences.append(f"{unknown:,} could not be judged, because a fact is missing.")
    if allowed:
        own = sum(row["allowed"] for row in groups if row["owner"] == row["consumer"])
        which = "each was" if own == allowed else f"{own:,} of those were"
        rest = f"the other {allowed:,}" if allowed < total else "all of them"
        sentences.append(
            f"The policy allows {rest}{f': {which} an entity reusing its own data' if own else ''}."
        )
    return " ".join(sentences)


def _validate_filter(reader: LedgerReader, only: row_filters.RowFilter) -> dict[str, str]:
    places = {place for version in reader.policies.versions for place in version.policy.jurisdictions}
    chosen = {key: value for key, value in only.items() if value}
    chosen |= {key: value.strip().lower() for key, value in chosen.items() if key in CHOICES}
    row_filters.check_choices(chosen, CHOICES | {"place": sorted(places)})
    return chosen


def _sum_by(groups: list[dict[str, Any]], by: Sequence[Column]) -> list[dict[str, Any]]:
    members = defaultdict(list)
    for row in groups:
        members[tuple(row[column.key] for column in by)].append(row)
    rows = [
        {column.key: group[0][column.key] for column in by}
        | {column.key: sum(row[column.key] for row in group) for column in _MEASURES}
        for group in members.values()
    ]
    return sorted(rows, key=lambda row: (-row["violation_tokens"], -row["tokens"]))
