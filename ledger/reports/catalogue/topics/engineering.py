"""Reports on requests, cache misses and engines."""

from ledger.reports.catalogue.definition import ANY_READER, ReportDefinition, ReportParameter

PROJECT = ReportParameter(
    "project",
    "Only this project's requests. Name its entity too if several have a project of this id.",
    metavar="ID",
    label="Project",
)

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
        (PROJECT,),
        paged=True,
        in_report_group=False,
    ),
    ReportDefinition(
        "misses",
        "Why each uncached token missed, and the hit rate by project and over time.",
        "ledger.reports.engineering.misses:misses",
        ("engineering",),
        (PROJECT,),
    ),
    ReportDefinition(
        "hit-rate",
        "The hit rate, with the prompt tokens and the uncached tokens.",
        "ledger.reports.engineering.misses:hit_rate",
        ("engineering",),
        (PROJECT,),
        in_report_group=False,
    ),
    ReportDefinition(
        "missed-requests",
        "The requests that missed the cache for one cause.",
        "ledger.reports.engineering.drilldown:missed_requests",
        ("engineering",),
        (ReportParameter("cause", "A cause from the misses report.", required=True, label="Cause"), PROJECT),
        paged=True,
        in_report_group=False,
    ),
    ReportDefinition(
        "busters",
        "Volatile segments that come before stable ones and stop them from being reused.",
        "ledger.reports.engineering.cache_busters:cache_busters",
        ("engineering",),
        (PROJECT,),
    ),
    ReportDefinition(
        "neighbours",
        "Who fills the caches, and who evicted whom.",
        "ledger.reports.engineering.noisy_neighbours:noisy_neighbours",
        ("engineering",),
        (PROJECT,),
    ),
    ReportDefinition(
        "eviction-totals",
        "The tokens that were evicted to make room, and those that were recomputed because of it.",
        "ledger.reports.engineering.noisy_neighbours:eviction_totals",
        ("engineering",),
        (PROJECT,),
        in_report_group=False,
    ),
    ReportDefinition(
        "pressure-evictions",
        "Each eviction that made room for other state.",
        "ledger.reports.engineering.drilldown:pressure_evictions",
        ("engineering",),
        (
            ReportParameter("owner", "Only this entity's state.", label="Owner"),
            ReportParameter("engine", "Only this engine.", label="Engine"),
        ),
        paged=True,
        in_report_group=False,
    ),
    ReportDefinition(
        "divergence",
        "Where the same query got different prompts or answers.",
        "ledger.reports.engineering.divergence:divergence",
        ("engineering",),
        (PROJECT,),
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
