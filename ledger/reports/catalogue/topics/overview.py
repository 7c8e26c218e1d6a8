"""The parts of the Overview. They have no command: `cacheledger report summary` prints the totals."""

from ledger.reports.catalogue.definition import ANY_READER, ReportDefinition, ReportParameter

REPORTS = (
    ReportDefinition(
        "findings-status",
        "Whether any violation is recorded or cannot be ruled out, and the most severe one.",
        "ledger.reports.status:findings_status",
        ("compliance",),
        in_report_group=False,
    ),
    ReportDefinition(
        "budgets-status",
        "Whether a month's spend is within every budget.",
        "ledger.reports.status:budgets_status",
        ("finance",),
        (ReportParameter("month", "A calendar month, such as 2026-07."),),
        period=(),
        in_report_group=False,
    ),
    ReportDefinition(
        "engines-status",
        "Whether any replica is silent or has drifted from its contract, and whether reuse is paused.",
        "ledger.reports.status:engines_status",
        ("engineering",),
        in_report_group=False,
    ),
    ReportDefinition(
        "coverage-status",
        "Whether any events are missing, and how many entries are not yet shown or signed.",
        "ledger.reports.status:coverage_status",
        ANY_READER,
        in_report_group=False,
    ),
    ReportDefinition(
        "traffic-totals",
        "Requests, tokens and hit rate, in total and by entity.",
        "ledger.reports.summary:traffic_totals",
        ANY_READER,
        in_report_group=False,
    ),
    ReportDefinition(
        "traffic-trend",
        "Requests and hit rate by day, for up to the period's last 92 days.",
        "ledger.reports.trends:traffic_trend",
        ANY_READER,
        in_report_group=False,
    ),
    ReportDefinition(
        "cost-trend",
        "Cost by day, for up to the period's last 92 days.",
        "ledger.reports.trends:cost_trend",
        ("finance",),
        in_report_group=False,
    ),
    ReportDefinition(
        "exposure-totals",
        "The tokens that were served out of scope, and those with no verdict.",
        "ledger.reports.summary:exposure_totals",
        ("compliance",),
        in_report_group=False,
    ),
    ReportDefinition(
        "cost-totals",
        "The total cost, and the tokens that have no price.",
        "ledger.reports.summary:cost_totals",
        ("finance",),
        in_report_group=False,
    ),
)
