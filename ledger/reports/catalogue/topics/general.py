"""Reports that are open to every kind of user."""

from ledger.reports.catalogue.definition import ANY_READER, ReportDefinition

REPORTS = (
    ReportDefinition(
        "summary",
        "Requests, tokens, hit rate, out-of-scope tokens and cost.",
        "ledger.reports.summary:summary",
        ANY_READER,
        limited_by_rights=True,
    ),
    ReportDefinition(
        "coverage",
        "Which of a period's events the ledger has, and which are missing.",
        "ledger.reports.engineering.engines:coverage_report",
        ANY_READER,
    ),
)
