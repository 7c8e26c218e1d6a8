"""Reports on legal holds, erasures and the data held about one person."""

from ledger.reports.catalogue.definition import ReportDefinition, ReportParameter
from ledger.reports.model import MAX_PAGE_ROWS

REPORTS = (
    ReportDefinition(
        "holds",
        "The legal holds, in force and lifted.",
        "ledger.reports.compliance.erasures:holds",
        ("compliance",),
    ),
    ReportDefinition(
        "erasures",
        "Each erasure, and each look-up of a person.",
        "ledger.reports.compliance.erasures:erasures",
        ("compliance",),
    ),
    ReportDefinition(
        "receipt",
        "An erasure's receipt, with what the engines report now.",
        "ledger.reports.compliance.erasures:receipt",
        ("compliance",),
        (
            ReportParameter(
                "erasure",
                "Its id, as the report `erasures` lists it.",
                int,
                required=True,
                positional=True,
            ),
        ),
        period=(),
        entity_filter=None,
    ),
    ReportDefinition(
        "extract",
        "The data held about one person, naming no other person. The look-up is recorded.",
        "ledger.reports.compliance.extract:extract_report",
        ("compliance",),
        (
            ReportParameter("entity", "The person's entity.", required=True, names_entity=True),
            ReportParameter("person", "The id that the application gives the person.", required=True),
            ReportParameter("found", "A `LookUp` that is already recorded.", object, on_command_line=False),
        ),
        entity_filter=None,
        paged=True,
        default_page_size=MAX_PAGE_ROWS,
        takes_principal=True,
    ),
)
