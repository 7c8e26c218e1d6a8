"""The reports that simulate the ledger's requests: under enforcement, other sharing modes or cache sizes."""

from enum import StrEnum

from ledger.reports.catalogue.definition import ReportDefinition, ReportParameter
from ledger.reports.catalogue.topics.engineering import PROJECT


class SharingChoice(StrEnum):
    GLOBAL = "global"
    SEGMENT = "segment"
    ENTITY = "entity"
    CONVERSATION = "conversation"


SHARING_HELP = (
    "global: everyone shares. segment: each segment is shared within its scope, as on an enforcing engine. "
    "entity, conversation: the whole request is shared within one."
)
CAPACITIES_HELP = (
    "A size for each replica's cache, in tokens; may be given up to 8 times. The default is "
    "about 1/64, 1/16 and 1/4 of the most that a replica would store. Unbounded is always tried."
)

_REQUESTS = ReportParameter(
    "requests",
    "How many of the period's newest requests to simulate: 10,000 by default, at most 200,000.",
    int,
)

REPORTS = (
    ReportDefinition(
        "readiness",
        "Predict each project's hit rate, cost and refusals in enforce mode, from traffic in observe mode.",
        "ledger.reports.engineering.readiness.report:readiness",
        ("engineering",),
        (
            _REQUESTS,
            PROJECT,
            ReportParameter(
                "all_engines",
                "Also decide again the requests of engines that already enforce.",
                bool,
                False,
                label="Includes enforcing engines",
            ),
        ),
    ),
    ReportDefinition(
        "shared-prompts",
        "List the prompts that several entities send, and what approving each as public would save.",
        "ledger.reports.engineering.readiness.report:shared_prompts",
        ("engineering",),
        (_REQUESTS,),
    ),
    ReportDefinition(
        "what-if",
        "Compare hit rate, cost and out-of-scope tokens across sharing modes and cache sizes.",
        "ledger.reports.engineering.what_if.history:what_if",
        ("engineering",),
        (
            ReportParameter(
                "sharing",
                f"A sharing mode to try; may be repeated. All four by default. {SHARING_HELP}",
                SharingChoice,
                repeated=True,
            ),
            ReportParameter(
                "capacities",
                CAPACITIES_HELP,
                int,
                repeated=True,
                on_command_line=False,  # The command has its own flag, which also reads 800k.
                label="Capacity in tokens",
            ),
            _REQUESTS,
            PROJECT,
        ),
        in_report_group=False,
        outputs=("csv",),
    ),
)
