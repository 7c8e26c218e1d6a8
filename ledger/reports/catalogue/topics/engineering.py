"""Reports on requests, cache misses and engines."""

from ledger.reports.catalogue.definition import ANY_READER, ReportDefinition, ReportParameter

REPORTS = (
    ReportDefinition(
        "lineage",
        "A request's segments, who computed each one, and who reused them later.",
        "ledger.reports.engineering.lineage:lineage",
        ("compliance", "engineering"),  # A finding links to its request.
        (
            ReportParameter(
                "request_id",
                "The response's id, an x-request-id, a W3C trace id or traceparent, or the ledger's handle.",
                required=True,
                positional=True,
            ),
        ),
        period=(),
        entity_filter=None,
        paged=True,
        in_report_group=False,
        outputs=(),
    ),
    ReportDefinition(
        "requests",
        "The newest requests.",
        "ledger.reports.engineering.requests:requests",
        ("compliance", "engineering"),
        paged=True,
        in_report_group=False,
    ),
    ReportDefinition(
        "misses",
        "Why each uncached token missed, and the hit rate over time.",
        "ledger.reports.engineering.misses:misses",
        ("engineering",),
    ),
    ReportDefinition(
        "missed-requests",
        "The requests that missed the cache for one cause.",
        "ledger.reports.engineering.drilldown:missed_requests",
        ("engineering",),
        (ReportParameter("cause", "A cause from the misses report.", required=True),),
        paged=True,
        in_report_group=False,
    ),
    ReportDefinition(
        "busters",
        "Volatile segments that come before stable ones and stop them from being reused.",
        "ledger.reports.engineering.cache_busters:cache_busters",
        ("engineering",),
    ),
    ReportDefinition(
        "neighbours",
        "Who fills the caches, and who evicted whom.",
        "ledger.reports.engineering.noisy_neighbours:noisy_neighbours",
        ("engineering",),
    ),
    ReportDefinition(
        "pressure-evictions",
        "Each eviction that made room for other state.",
        "ledger.reports.engineering.drilldown:pressure_evictions",
        ("engineering",),
        (
            ReportParameter("owner", "Only this entity's state."),
            ReportParameter("engine", "Only this engine."),
        ),
        paged=True,
        in_report_group=False,
    ),
    ReportDefinition(
        "divergence",
        "Where the same query got different prompts or answers.",
        "ledger.reports.engineering.divergence:divergence",
        ("engineering",),
        paged=True,
    ),
    ReportDefinition(
        "resident",
        "What is in the caches now, or at the end of the period.",
        "ledger.reports.engineering.resident:resident",
        ("compliance", "engineering"),
    ),
    ReportDefinition(
        "engines",
        "Each engine replica, its state and its cache.",
        "ledger.reports.engineering.engines:engines",
        ANY_READER,  # The Overview lists the engines for every reader.
    ),
    ReportDefinition(
        "cold-slice",
        "The traffic that the policy serves without the cache, compared with the rest.",
        "ledger.reports.engineering.cold_slice:cold_slice",
        ("engineering",),
    ),
)
