"""Reports on kill switches and purges."""

from ledger.reports.catalogue.definition import ReportDefinition, ReportParameter

REPORTS = (
    ReportDefinition(
        "controls",
        "List the active switches and the purges, or show one with each replica's progress.",
        "ledger.reports.controls:controls",
        ("engineering", "operate"),
        period=(),
        entity_filter=None,
        paged=True,
        in_report_group=False,
        outputs=(),
    ),
    ReportDefinition(
        "control",
        "One switch or purge, with each replica's progress.",
        "ledger.reports.controls:control",
        ("engineering", "operate"),
        (ReportParameter("entry", "The id of the switch or purge.", int, required=True),),
        period=(),
        entity_filter=None,
        in_report_group=False,
    ),
)
