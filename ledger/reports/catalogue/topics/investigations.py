"""Reports on cases and incidents."""

from dataclasses import replace

from ledger.reports.catalogue.definition import ENTITIES, ReportDefinition, ReportParameter

REPORTS = (
    ReportDefinition(
        "cases",
        "The cases with a finding in the period; those that need action first. If entities are given, "
        "only the findings that name them are counted.",
        "ledger.reports.compliance.cases:cases",
        ("compliance",),
        in_report_group=False,
    ),
    ReportDefinition(
        "case",
        "One case, with its findings and the actions taken on it.",
        "ledger.reports.compliance.cases:case_detail",
        ("compliance",),
        (ReportParameter("case", "The case's id, from `case list`.", required=True, positional=True),),
        period=(),
        entity_filter=None,
        paged=True,
        in_report_group=False,
    ),
    ReportDefinition(
        "incident",
        "Who else was served the cached state of a document, a person or a request, where and when.",
        "ledger.reports.compliance.incident:incident_report",
        ("compliance",),
        (
            ReportParameter("document", "A document's id. Give its entity too."),
            ReportParameter("person", "A person's id. Give their entity too. The look-up is recorded."),
            ReportParameter("request", "A request id, trace id or handle."),
            ReportParameter("entity", "Whose person or document it is.", names_entity=True, label="Whose"),
            ReportParameter("found", "A `LookUp` that is already recorded.", object, on_command_line=False),
            ReportParameter(
                "violations", "Only reuses that broke the policy.", bool, False, on_command_line=False
            ),
        ),
        entity_filter=replace(
            ENTITIES, flag="--party", help="Only reuses that involve this entity; may be repeated."
        ),
        paged=True,
        takes_principal=True,
        in_report_group=False,
    ),
)
