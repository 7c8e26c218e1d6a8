"""The report on the tokens of the HTTP API."""

from ledger.reports.catalogue.definition import ReportDefinition

REPORTS = (
    ReportDefinition(
        "api-tokens",
        "List the tokens of the HTTP API, with what each may do and until when.",
        "ledger.reports.api_tokens:api_tokens",
        ("compliance", "operate"),
        period=(),
        entity_filter=None,
        in_report_group=False,
        outputs=("csv",),
    ),
)
