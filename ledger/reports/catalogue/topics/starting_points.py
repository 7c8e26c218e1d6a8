"""Where a reader starts: the set-up checklist and the search box. They have no command."""

from ledger.access import RIGHTS
from ledger.reports.catalogue.definition import ANY_READER, ReportDefinition, ReportParameter

REPORTS = (
    ReportDefinition(
        "setup",
        "The set-up steps of your roles, and whether each has been done.",
        "ledger.reports.setup:setup_checklist",
        RIGHTS,
        period=(),
        entity_filter=None,
        limited_by_rights=True,
        in_report_group=False,
    ),
    ReportDefinition(
        "search",
        "The requests, cases, documents, entities and projects that an id or a name stands for.",
        "ledger.reports.search:search",
        ANY_READER,
        (ReportParameter("text", "An id or a name.", required=True),),
        period=(),
        entity_filter=None,
        limited_by_rights=True,
        in_report_group=False,
    ),
    ReportDefinition(
        "person-search",
        "The entities that know a person by an id. The search is recorded.",
        "ledger.reports.search:person_search",
        ("compliance",),
        (ReportParameter("text", "The id by which applications name the person.", required=True),),
        period=(),
        entity_filter=None,
        takes_principal=True,
        in_report_group=False,
    ),
)
