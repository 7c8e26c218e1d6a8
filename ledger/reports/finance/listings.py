"""Lists the rates, budgets, cost centres and accounts that result from all the loads so far."""

from datetime import date
from typing import get_args

from msgspec.structs import asdict

from cacheledger.core.currencies import format_exact, round_money
from cacheledger.core.money.accounts import AccountOwner
from cacheledger.core.money.budgets import TOKENS, Budget, BudgetsLoaded, BudgetTarget, current_budgets
from cacheledger.core.money.owners import CostCentreAssignment
from cacheledger.core.money.rates import BillingMeter, Rate
from ledger.analytics.costing.budget_status import describe_target
from ledger.analytics.costing.cost import cost_centre_map, rate_book
from ledger.analytics.coverage import coverage
from ledger.analytics.reader import LedgerReader
from ledger.reports.finance.budget_visibility import BudgetVisibility
from ledger.reports.finance.spend_levels import level_label
from ledger.reports.model import Column, Report, Table
from ledger.services.accounts import account_map

_FROM = Column(
    "from", "From", "time", "A row applies until the next one for the same thing. Empty means always."
)
_RATES = (
    Column("model", "Model"),
    Column("tier", "Tier", definition="Special prices, which take precedence over the row with no tier."),
    _FROM,
    Column("currency", "Currency"),
    *(Column(meter, meter.replace("_", " ").capitalize(), "id") for meter in get_args(BillingMeter)),
)
_BUDGETS = (
    Column("name", "For"),
    Column("amount", "Amount", "money"),
    Column("unit", "Unit"),
    Column("period", "Period"),
    Column("time_zone", "Time zone"),
    Column("thresholds", "Alert at"),
    Column("from", "From"),
    Column("until", "Until"),
    Column("kill_switch", "Pauses reuse", "flag", "Whether overspending pauses reuse."),
    *(
        Column(level, level_label(level).capitalize(), detail=True)
        for level in BudgetTarget.__struct_fields__
    ),
)


def visible_rates(reader: LedgerReader) -> list[Rate]:
    return rate_book(reader).rates


def visible_budgets(reader: LedgerReader) -> list[Budget]:
    visibility = BudgetVisibility(reader.viewer, (), cost_centre_map(reader))
    budgets = current_budgets(each.act for each in reader.ledger.admin_actions(BudgetsLoaded))
    return [budget for budget in budgets if visibility.shows(budget.target)]


def visible_owners(reader: LedgerReader) -> list[CostCentreAssignment]:
    limit = reader.viewer.entities
    return [row for row in cost_centre_map(reader).owners if limit is None or row.entity in limit]


def visible_accounts(reader: LedgerReader) -> list[AccountOwner]:
    limit = reader.viewer.entities
    return [row for row in account_map(reader.ledger).accounts if limit is None or row.entity in limit]


def rate_list(reader: LedgerReader) -> Report:
    rows = [
        {"model": rate.model, "tier": rate.tier, "from": rate.effective or None, "currency": rate.currency}
        | {
            meter: None if (price := getattr(rate, meter)) is None else format_exact(price, rate.currency)
            for meter in get_args(BillingMeter)
        }
        for rate in visible_rates(reader)
    ]
    table = Table("rates", "Rates", _RATES, rows, "No rate is loaded yet.")
    units = "Prices are per million tokens, and storage is per GB-hour."
    return Report("Rates", coverage(reader), tables=[table], notes=[units])


def budget_list(reader: LedgerReader) -> Report:
    policy = reader.policies.at(reader.now).policy
    rows = [
        {
            "name": describe_target(budget.target, policy),
            "amount": budget.amount if budget.unit == TOKENS else round_money(budget.amount, budget.unit),
            "unit": budget.unit,
            "period": budget.period,
            "time_zone": budget.zone,
            "thresholds": " ".join(f"{each}%" for each in budget.thresholds),
            "from": None if budget.valid_from == date.min else str(budget.valid_from),
            "until": None if budget.valid_until == date.max else str(budget.valid_until),
            "kill_switch": budget.kill_switch,
            **asdict(budget.target),
        }
        for budget in visible_budgets(reader)
    ]
    table = Table("budgets", "Budgets", _BUDGETS, rows, "No budget is loaded yet.")
    return Report("Budgets", coverage(reader), tables=[table])


def owner_list(reader: LedgerReader) -> Report:
    columns = (
        Column("entity", "Entity"),
        Column("project", "Project"),
        Column("agent", "Agent"),
        _FROM,
        Column("cost_centre", "Cost centre"),
    )
    rows = [asdict(owner) | {"from": owner.effective or None} for owner in visible_owners(reader)]
    table = Table("owners", "Cost centres", columns, rows, "No cost centre is loaded yet.")
    narrowest = "The narrowest row wins: project and agent, then agent, then project, then the entity."
    return Report("Cost centres", coverage(reader), tables=[table], notes=[narrowest])


def account_list(reader: LedgerReader) -> Report:
    columns = (
        Column("account", "Account", "id", "The provider's id for a key, project, workspace or team."),
        Column("provider", "Provider", definition="Empty means any provider."),
        Column("entity", "Entity"),
        Column("project", "Project"),
        _FROM,
    )
    rows = [asdict(owner) | {"from": owner.effective or None} for owner in visible_accounts(reader)]
    table = Table("accounts", "Provider accounts", columns, rows, "No account is loaded yet.")
    when = "An account's owner is looked up when usage is imported, so add the row before the import."
    return Report("Provider accounts", coverage(reader), tables=[table], notes=[when])
