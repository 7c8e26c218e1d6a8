"""Reports on cache contracts, and on the probes that test them."""

from ledger.reports.catalogue.definition import (
    ENTITIES,
    PERIOD,
    ReportDefinition,
    ReportParameter,
    without_flag,
)

REPORTS = (
    ReportDefinition(
        "contracts",
        "Compare a route's recorded contract with its declared one, and show warm and cold latency.",
        "ledger.reports.contracts.current:contracts",
        ("engineering",),
        (
            ReportParameter(
                "route", "The route to show; every route by default.", positional=True, label="Route"
            ),
        ),
        entity_filter=without_flag(ENTITIES),
        in_report_group=False,
        outputs=("csv", "table"),
    ),
    ReportDefinition(
        "release-comparison",
        "Show the contract fields that differ between two releases, and each one's warm and cold latency.",
        "ledger.reports.contracts.comparison:compare_releases",
        ("engineering",),
        (
            ReportParameter(
                "before",
                "A release, as named by CACHELEDGER_RELEASE.",
                required=True,
                positional=True,
                label="Before",
            ),
            ReportParameter(
                "after", "The release to compare it with.", required=True, positional=True, label="After"
            ),
        ),
        period=tuple(map(without_flag, PERIOD)),
        entity_filter=without_flag(ENTITIES),
        in_report_group=False,
        outputs=("csv", "table"),
    ),
    ReportDefinition(
        "probes",
        "What each live probe found.",
        "ledger.reports.contracts.probes:probes",
        ("engineering",),
        paged=True,
    ),
    ReportDefinition(
        "probe-result",
        "One run of a probe, with each of its checks.",
        "ledger.reports.contracts.probes:probe_result",
        ("engineering",),
        (ReportParameter("entry", "The result's index in the admin log.", int, required=True),),
        period=(),
        entity_filter=None,
        in_report_group=False,
    ),
)
