"""Reports that read and prove the logs' own entries."""

from ledger.reports.catalogue.definition import ANY_READER, ReportDefinition, ReportParameter

REPORTS = (
    ReportDefinition(
        "audit",
        "A log's entries in plain language, newest first.",
        "ledger.reports.compliance.audit:audit_trail",
        ANY_READER,  # Every figure links to the entries behind it.
        (
            ReportParameter("log", "The log to show. By default, the first that holds events."),
            ReportParameter("entry", "Show and verify only this entry. Exits 1 if it is not proved.", int),
        ),
        paged=True,
        outputs=("csv",),
        success_figure="verified",
    ),
    ReportDefinition(
        "actions",
        "What people did, newest first. A limited viewer gets the actions on their own entities alone.",
        "ledger.reports.compliance.audit:action_trail",
        ANY_READER,
        (
            ReportParameter("automatic", "Also list what the ledger did by itself.", bool, default=False),
            ReportParameter("entry", "Show and verify only this action.", int),
        ),
        paged=True,
        limited_by_rights=True,
        in_report_group=False,
    ),
    ReportDefinition(
        "provenance",
        "A seeded sample of requests, each reconstructed end to end, with the share that could not be.",
        "ledger.reports.compliance.provenance:provenance_audit",
        ("compliance",),
        (
            ReportParameter(
                "seed",
                "The same seed draws the same sample.",
                int,
                default=1,
                minimum=0,
                label="Sample number",
            ),
            ReportParameter("size", "How many requests to sample, up to 10,000.", int, default=50),
        ),
    ),
    ReportDefinition(
        "pack-summary",
        "What an entity's evidence pack would hold, and what it would disclose about other entities.",
        "ledger.reports.compliance.pack_summary:pack_summary",
        ("compliance",),
        (
            ReportParameter("entity", "The entity whose pack it is.", required=True, names_entity=True),
            ReportParameter(
                "whole_policies",
                "Add each policy's full text, which names other entities.",
                bool,
                default=False,
            ),
        ),
        entity_filter=None,
    ),
)
