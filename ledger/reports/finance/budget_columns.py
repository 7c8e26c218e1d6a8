"""The columns and figures of the budget report."""

from cacheledger.core.money.budgets import BudgetTarget
from ledger.reports.finance.spend_levels import level_label
from ledger.reports.model import Column

_UNIT = Column("unit", "Unit", definition="A currency, or tokens: prompt and output together.")
_LINE = Column("line", "Line", "id", "Links a budget's row to its rows by day.", detail=True)
BUDGET_COLUMNS = (
    Column("name", "For"),
    Column(
        "status",
        "Status",
        definition="Over budget: spend is above the amount. Not fully priced: some spend "
        "is unpriced or in another currency. Only your part is shown: the cost centre also pays for "
        "entities that you may not see. Budgets overlap, so the rows do not add up to a total.",
    ),
    Column("budget", "Budget", "money"),
    Column("spent", "Spent", "money", "Tokens at the rates in force when each request arrived."),
    Column("remaining", "Remaining", "money"),
    _UNIT,
    Column("used", "Used", "share"),
    Column(
        "estimated_total",
        "Forecast (estimate)",
        "money",
        "The period's whole spend, if it continues at the pace of today and the 7 days before. There is none "
        "once the period has ended, or with under a day of spend (an hour, for a daily budget).",
    ),
    Column(
        "estimated_run_out",
        "Runs out (estimate)",
        definition="The day on which the budget is exceeded at that pace.",
    ),
    Column("period", "Period"),
    Column("time_zone", "Time zone", definition="The time zone in which the period starts and ends."),
    Column("unpriced_tokens", "Unpriced", "tokens", "Tokens that no rate covers. They are not free."),
    Column(
        "other_currencies", "Also spent", definition="In currencies other than the budget's.", detail=True
    ),
    Column(
        "lower_bound",
        "A lower bound",
        "flag",
        "Some spend is unpriced, in another currency, or not yours to see.",
        True,
    ),
    Column("kill_switch", "Pauses reuse", "flag", "Whether overspending pauses reuse.", True),
    Column(
        "estimated_reuse_off",
        "Pausing reuse would add (estimate)",
        "money",
        "For a money budget that pauses reuse: what reuse has saved it in the period so far. "
        "By prompt part, it is an upper bound.",
        detail=True,
    ),
    Column("threshold", "Threshold passed", "share", detail=True),
    Column("requests", "Requests", "count", detail=True),
    Column("tokens", "Tokens", "tokens", detail=True),
    Column("first_day", "First day", detail=True),
    Column("last_day", "Last day", detail=True),
    Column("entity", "Entity", detail=True),
    Column("project", "Project", detail=True),
    Column("state", "State code", "text", "over, near, partly_priced, shared, within or no_budget.", True),
    _LINE,
    *(
        Column(level, level_label(level).capitalize(), detail=True)
        for level in BudgetTarget.__struct_fields__
        if level not in ("entity", "project")
    ),
    Column("counted_until", "Counted until", "text", "The last day, or the end of a closed month.", True),
)
DAY_COLUMNS = (
    Column("name", "For"),
    Column("day", "Day", definition="In the budget's time zone."),
    Column("spent", "Spent", "money"),
    Column("so_far", "So far", "money"),
    Column("remaining", "Remaining", "money"),
    _UNIT,
    _LINE,
)
STATE_FIGURES = {
    "over": ("Over budget", "Budgets whose spend is above their amount."),
    "near": ("Past a threshold", "Budgets that have passed a warning threshold, and are not over."),
    "within": ("Within budget", "Budgets that are fully priced, and below every threshold."),
}
