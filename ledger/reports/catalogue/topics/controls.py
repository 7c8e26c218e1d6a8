"""Reports on pauses of reuse, and purges."""

from ledger.reports.catalogue.definition import ReportDefinition, ReportParameter

REPORTS = (
    ReportDefinition(
        "controls",
        "List where reuse is or was paused, and the purges, or show one with each server's progress.",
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
        "One pause or purge, with each server's progress.",
        "ledger.reports.controls:control",
        ("engineering", "operate"),
        (ReportParameter("entry", "The id of the pause or purge.", int, required=True),),
        period=(),
        entity_filter=None,
        in_report_group=False,
    ),
)
