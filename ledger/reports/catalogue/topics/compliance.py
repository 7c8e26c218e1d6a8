"""Reports on exposures, findings, transfers, retention and residency."""

from ledger.reports.catalogue.definition import ReportDefinition, ReportParameter


def _drilldown_filters(**help_by_name: str) -> tuple[ReportParameter, ...]:
    """Returns row filters that pages offer and commands do not."""
    return tuple(
        ReportParameter(name, text, row_filter=True, on_command_line=False)
        for name, text in help_by_name.items()
    )


REPORTS = (
    ReportDefinition(
        "exposures",
        "Whose non-public cached state was served to whom.\n\nEach option narrows every table. To prove an "
        "entry, give its log and number to the report `audit`.",
        "ledger.reports.compliance.exposures:exposures",
        ("compliance",),
        (
            ReportParameter("owner", "Only this entity's data.", row_filter=True, names_entity=True),
            ReportParameter(
                "consumer",
                "Only state served to this entity, the recipient.",
                row_filter=True,
                names_entity=True,
            ),
            ReportParameter(
                "sensitivity", "Only internal, confidential, personal or secret state.", row_filter=True
            ),
            ReportParameter("scope", "Only this scope. `user` also matches `project+user`.", row_filter=True),
            ReportParameter(
                "place", "Only where the owner, engine or recipient is in this jurisdiction.", row_filter=True
            ),
            ReportParameter("verdict", "Only violation, out_of_scope or undecided.", row_filter=True),
        ),
        paged=True,
    ),
    ReportDefinition(
        "findings",
        "Policy violations, and events that could not be judged, the most severe first.",
        "ledger.reports.compliance.findings:findings",
        ("compliance",),
        _drilldown_filters(
            severity="Only critical, high, medium or low.",
            sensitivity="Only this sensitivity.",
            verdict="Only violation, unknown or prevented.",
            code="Only this finding code.",
            owner="Only this entity's data.",
            writer_entity="Only state that this entity computed.",
            consumer="Only state served to this entity, the recipient.",
            engine="Only this engine.",
        ),
        paged=True,
    ),
    ReportDefinition(
        "transfers",
        "Data that left its owner's jurisdiction, and under which permission.\n\nPublic data and refused "
        "requests are not transfers. A renewed permission starts a new row of the register.",
        "ledger.reports.compliance.transfers:transfers",
        ("compliance",),
        _drilldown_filters(
            status="Only permitted or unpermitted.",
            source="Only from this jurisdiction.",
            target="Only to this jurisdiction.",
            owner="Only this entity's data.",
            sensitivity="Only this sensitivity.",
            permission="Only under this permission.",
            way="Only stored, reused, uncached, hosted or shared.",
        ),
        paged=True,
    ),
    ReportDefinition(
        "retention",
        "What is cached, where, for whom and for how long.\n\nState is held until it is evicted or, in "
        "memory, until its engine stops. A silent engine's state ages only up to its last event.",
        "ledger.reports.compliance.retention:retention",
        ("compliance",),
    ),
    ReportDefinition(
        "retention-entries",
        "The entries that add up to one figure of the retention report.",
        "ledger.reports.compliance.lifetimes:retention_entries",
        ("compliance",),
        _drilldown_filters(
            figure="One of stored, held, unlimited, overdue and late; stored by default.",
            owner="Only this entity's data.",
            sensitivity="Only this sensitivity.",
            engine="Only this engine.",
            tier="Only this tier.",
        ),
        paged=True,
        in_report_group=False,
    ),
    ReportDefinition(
        "residency",
        "The ledger's jurisdiction, and whose events it may hold.",
        "ledger.reports.compliance.residency:residency",
        ("compliance",),
    ),
)
