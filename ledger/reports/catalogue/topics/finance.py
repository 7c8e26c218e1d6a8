"""Reports on spend, budgets, statements and prices, and the sizing calculators."""

from dataclasses import replace

from cacheledger.core.money.calculators import CALCULATOR_FIELDS
from ledger.reports.catalogue.definition import (
    ENTITIES,
    FROM,
    MONTH,
    TO,
    ZONE,
    ReportDefinition,
    ReportParameter,
)

CLOSING_ZONE = ReportParameter(
    "zone", "The time zone in which months begin and end. The first close fixes it for every month."
)
SHARING = ReportParameter(
    "sharing",
    "Who pays for writing and storing a shared prefix: writer, pro-rata (its users, by the tokens that each "
    "read) or central (the central pool). By default as in the last close, or else writer.",
)
GPU_BILL = ReportParameter(
    "gpu_bill",
    "What the month's GPUs cost, such as '12500.00 USD'. It is divided into allocated, unallocated and idle "
    "parts, and is not charged on top of the lines.",
)
_WITHIN = ReportParameter(
    "within", "Only the traffic with these values, as a `SpendFilter`.", dict, on_command_line=False
)


def _listing(name: str, summary: str, function: str) -> ReportDefinition:
    return ReportDefinition(
        name,
        summary,
        f"ledger.reports.finance.listings:{function}",
        ("finance",),
        period=(),
        entity_filter=None,
        in_report_group=False,
        outputs=("csv",),
    )


def _history(kind: str, of: str, entity_filter: ReportParameter | None = ENTITIES) -> ReportDefinition:
    return ReportDefinition(
        f"{kind}-history",
        f"List each change to {of}, newest first: from what to what, and by whom.",
        f"ledger.reports.finance.change_history:{kind}_history",
        ("finance",),
        period=(),
        entity_filter=entity_filter,
        in_report_group=False,
        outputs=("csv",),
    )


def _calculator(name: str, summary: str) -> ReportDefinition:
    return ReportDefinition(
        f"calculate-{name}",
        summary,
        f"ledger.reports.finance.calculators:{name}_report",
        ("finance",),
        tuple(
            ReportParameter(field.key, f"{field.label}.", default=field.default, metavar="NUMBER")
            for field in CALCULATOR_FIELDS[name]
        ),
        period=(),
        entity_filter=None,
        in_report_group=False,
        outputs=(),
    )


def _counter(name: str, sglang: str, vllm: str) -> ReportParameter:
    return ReportParameter(
        name, f"How much sglang:{sglang} or vllm:{vllm} grew in the period.", int, minimum=0
    )


REPORTS = (
    ReportDefinition(
        "spend",
        "Cost and estimated savings, by entity or any other levels.",
        "ledger.reports.finance.spend:spend_report",
        ("finance",),
        (
            ReportParameter(
                "by",
                "Split by entity (the default), cost_centre, project, agent, population, model, "
                "segment_type, scope, route, engine, day or month; may be repeated.",
                repeated=True,
            ),
            _WITHIN,
            replace(ZONE, help="The time zone of the period, and of a split by day or month."),
        ),
        period=(FROM, TO, MONTH),
    ),
    ReportDefinition(
        "costs",
        "What each request cost, newest first. The table 'segments' splits the requests on the page.",
        "ledger.reports.finance.cost_ledger:cost_ledger",
        ("finance",),
        (_WITHIN,),
        paged=True,
    ),
    ReportDefinition(
        "value",
        "Whether caching saves more than it costs, by service (route).",
        "ledger.reports.finance.value:caching_value",
        ("finance",),
    ),
    ReportDefinition(
        "budget-status",
        "Show a month's spend against each budget, and the spend that has no budget.\n\n"
        "The table 'burn_down' has a row for each day. A budget that is not monthly is shown for the period "
        "that contains the month's last day so far.",
        "ledger.reports.finance.budgets:budgets_report",
        ("finance",),
        (replace(MONTH, help="A month, such as 2026-07. By default, that of the newest request."),),
        period=(),
        in_report_group=False,
        outputs=("csv", "table"),
        default_table="budgets",
    ),
    ReportDefinition(
        "budget-alerts",
        "List the alerts that have fired, newest first, with the state of each delivery.",
        "ledger.reports.finance.alerts:alerts_report",
        ("finance",),
        period=(),
        in_report_group=False,
        outputs=("csv",),
    ),
    _listing("budget-list", "List every budget.", "budget_list"),
    _listing("rate-list", "List every rate, with the time at which it takes effect.", "rate_list"),
    _listing("owner-list", "List which cost centre pays for what, and from when.", "owner_list"),
    _listing("account-list", "List who pays for each account at a provider.", "account_list"),
    _history("budget", "a budget"),
    _history("rate", "a rate", entity_filter=None),
    _history("owner", "a cost centre"),
    ReportDefinition(
        "statement",
        "Show a closed month's statement, or an open month's draft.",
        "ledger.reports.finance.statement_export:statement",
        ("finance",),
        (
            replace(
                MONTH, help="A month, such as 2026-07. By default, the last closed month.", positional=True
            ),
            CLOSING_ZONE,
            SHARING,
            GPU_BILL,
            ReportParameter(
                "cost_centre",
                "Only this cost centre's lines, with subtotals by project.",
                metavar="NAME",
                label="Cost centre",
            ),
            ReportParameter("focus", "Export the priced lines as FOCUS 1.2 CSV.", bool, default=False),
            ReportParameter("issuer", "The invoice issuer in the FOCUS export; 'cacheledger' by default."),
        ),
        period=(),
        in_report_group=False,
    ),
    ReportDefinition(
        "statement-history",
        "List the total of each closed month's statement.",
        "ledger.reports.finance.statement_history:statement_history",
        ("finance",),
        (
            ReportParameter(
                "cost_centre",
                "Only this cost centre's lines.",
                metavar="NAME",
                label="Cost centre",
            ),
        ),
        period=(),
    ),
    ReportDefinition(
        "bridge",
        "Explain the difference between the ledger and the engines' own token counters.",
        "ledger.reports.finance.bridge:bridge_report",
        ("finance",),
        (
            _counter("requests", "num_requests_total", "request_success_total"),
            _counter("prompt_tokens", "prompt_tokens_total", "prompt_tokens_total"),
            _counter("cached_tokens", "cached_tokens_total", "prompt_tokens_cached_total"),
            _counter("output_tokens", "generation_tokens_total", "generation_tokens_total"),
            ReportParameter("engines", "Only this engine; may be repeated.", repeated=True, flag="--engine"),
            # The report reads the period itself, because its default time zone comes from the ledger.
            FROM,
            TO,
            MONTH,
            replace(ZONE, help=f"{ZONE.help} By default, that in which months close, or UTC.", default=None),
        ),
        period=(),
        entity_filter=None,
        in_report_group=False,
    ),
    ReportDefinition(
        "imports",
        "List the imports of usage, with their owners and what counts of each.",
        "ledger.reports.finance.imports:imports",
        ("finance",),
        in_report_group=False,
    ),
    ReportDefinition(
        "reconcile",
        "Set a provider's cost export or invoice total beside the ledger, and explain the difference.",
        "ledger.reports.finance.reconciliation:reconcile",
        ("finance",),
        (
            ReportParameter(
                "provider",
                "Whose bill it is. By default the export's maker, or the only provider.",
                label="Provider",
            ),
            ReportParameter("total", "The invoice's total, such as '1250.00 USD'.", metavar="AMOUNT"),
            ReportParameter(
                "costs",
                "The export's lines, each a `BilledCost`.",
                tuple,
                repeated=True,
                on_command_line=False,
            ),
        ),
        entity_filter=None,
        in_report_group=False,
    ),
    ReportDefinition(
        "pause-cost",
        "Estimate what pausing reuse would cost, from what reuse saved the same traffic in the last week.",
        "ledger.reports.finance.pause_cost:pause_cost_report",
        ("engineering", "operate", "finance"),
        (
            ReportParameter(
                "target",
                "The traffic to pause, as a `ControlTarget`.",
                object,
                required=True,
                on_command_line=False,
            ),
        ),
        period=(),
        entity_filter=None,
        in_report_group=False,
    ),
    _calculator("memory", "Calculate the KV memory for a given context length and concurrency."),
    _calculator("reload", "Compare reloading a context from a slower tier with computing it again."),
    _calculator("retrieval", "Compare caching a long context with retrieving a part for each question."),
)
