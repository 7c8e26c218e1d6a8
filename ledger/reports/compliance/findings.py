"""The ledger's verdicts: what broke the policy of its day, and what could not be decided."""

from typing import Any

from cacheledger.core.policy.verdicts import EXPLANATIONS
from ledger.analytics.coverage import coverage
from ledger.analytics.reader import NO_FILTERS, Filters, LedgerReader
from ledger.analytics.residency import RESIDENCY_CODE, residency_findings
from ledger.reports import columns as shared
from ledger.reports import row_filters
from ledger.reports.compliance.transfers import IS_RESIDENCY_FINDING
from ledger.reports.model import FIRST_PAGE, Column, Figure, Page, Report, Table

_CODE = Column("code", "Finding", "text", "A stable code for the rule.")
_OUTCOME = Column("outcome", "Outcome", "text", "Detected after it happened, or prevented.")
_FIELDS = Column("fields", "Fields", "text", "Of a cache contract, those that drifted.", True)
_EXPLANATION = Column("explanation", "Explanation", detail=True)
_IDENTITY = (
    _CODE,
    shared.CERTAINTY,
    shared.OWNER,
    *shared.as_details(shared.WRITER_ENTITY),
    shared.RECIPIENT,
)
_PLACES = shared.as_details(shared.OWNER_PLACE, shared.ENGINE_PLACE, shared.RECIPIENT_PLACE)
_GROUPS = (*_IDENTITY, _OUTCOME, shared.ENGINE, *_PLACES, _FIELDS)
_MEASURES = (
    Column("findings", "Findings", "count", "One entry may have several."),
    shared.TOKENS,
    Column("first_ms", "First", "time", detail=True),
    Column("last_ms", "Last", "time"),
)
_ENTRIES = (
    shared.AT,
    *_IDENTITY,
    shared.TOKENS,
    shared.REQUEST,
    *shared.as_details(shared.WRITER, _OUTCOME, shared.TYPE, shared.SENSITIVITY, shared.SCOPE, shared.ENGINE),
    *_PLACES,
    *shared.as_details(_FIELDS, shared.POLICY, shared.LOG, shared.ENTRY),
)

ANY_PLACE = "residency"
"""Stands for every code that is about where data went."""
CHOICES = {
    "verdict": ["violation", "unknown", "prevented"],
    "code": [*dict.fromkeys(code for code, _ in EXPLANATIONS), RESIDENCY_CODE, ANY_PLACE],
}
_CONDITIONS = {
    **row_filters.equality_conditions(*shared.PARTIES, "engine"),
    "verdict": "if(outcome = 'prevented', outcome, certainty) = $verdict",
    "code": f"if($code = '{ANY_PLACE}', {IS_RESIDENCY_FINDING}, code = $code)",
}


def findings(
    reader: LedgerReader,
    filters: Filters = NO_FILTERS,
    page: Page = FIRST_PAGE,
    only: row_filters.RowFilter = row_filters.ALL_ROWS,
) -> Report:
    """`only` may name a verdict, a code, an engine and each of the parties."""
    row_filters.check_choices(only, CHOICES)
    condition = " AND ".join([filters.where(*shared.PARTIES), *(_CONDITIONS[key] for key in only)])
    keys = ", ".join(column.key for column in _GROUPS)
    groups = reader.rows(
        f"""SELECT {keys}, count(*) AS findings, sum(tokens) AS tokens,
            min(at_ms) AS first_ms, max(at_ms) AS last_ms
        FROM findings WHERE {condition} GROUP BY ALL
        ORDER BY outcome, certainty DESC, count(*) DESC, {keys}""",
        filters,
        **only,
    )
    entries = shared.newest_first(reader, filters, page, "findings", condition, _ENTRIES, **only)
    for row in (*groups, *entries):
        row["explanation"] = explain_finding(row)
    recorded = sum(row["findings"] for row in groups)
    blank = dict.fromkeys(column.key for column in (*_GROUPS, *_MEASURES))
    groups[:0] = (
        blank | row
        for row in residency_findings(reader, filters)
        for facts in [row | {"verdict": row["certainty"]}]
        if all((facts.get(key) or row_filters.NO_VALUE) == value for key, value in only.items())
    )
    violations, unknowns = (
        sum(row["findings"] for row in groups if (row["certainty"], row["outcome"]) == (each, "detected"))
        for each in ("violation", "unknown")
    )
    prevented = sum(row["findings"] for row in groups if row["outcome"] == "prevented")
    covered = coverage(reader, filters)
    none = covered.empty_message("such findings" if only else "findings")
    figures = [
        Figure("violations", "Violations", violations, "count", "Findings against the policy then in force."),
        Figure(
            "unknowns", "Unknown", unknowns, "count", "Findings where a fact that the rule needs is missing."
        ),
        Figure("prevented", "Prevented", prevented, "count", "Stopped by an engine, and counted only here."),
    ]
    tables = [
        Table("groups", "By kind and party", (*_GROUPS, *_MEASURES, _EXPLANATION), groups, none),
        Table(
            "entries",
            "Each finding, newest first",
            (*_ENTRIES, _EXPLANATION),
            entries,
            "No single entry has a finding." if groups else none,
            page,
            recorded,
        ),
    ]
    notes = dict.fromkeys(f"{row['code']} ({row['certainty']}): {row['explanation']}" for row in groups)
    return Report(row_filters.filtered_title("Findings", only), covered, figures, tables, list(notes))


def explain_finding(finding: dict[str, Any]) -> str:
    said = EXPLANATIONS.get((finding["code"], finding["certainty"]), "A newer cacheledger made this finding.")
    return f"{said} Fields: {', '.join(finding['fields'])}." if finding.get("fields") else said
