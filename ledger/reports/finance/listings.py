"""The rates and budgets as they now stand, after every load."""

from datetime import date
from typing import get_args

from msgspec.structs import asdict

from ledger.core.money.budgets import TOKENS, Target
from ledger.core.money.currencies import exact_text, rounded
from ledger.core.money.rates import Meter
from ledger.costing.cost import owner_map, rate_book
from ledger.costing.standing import describe
from ledger.reading.coverage import coverage
from ledger.reading.reader import Reader
from ledger.reports.finance.budgets import visible_budgets
from ledger.reports.shape import Column, Report, Table

_RATES = (
    Column("model", "Model"),
    Column("tier", "Tier"),
    Column("from", "From", "time"),
    Column("currency", "Currency"),
    *(Column(meter, meter.replace("_", " ").capitalize(), "id") for meter in get_args(Meter)),
)
_BUDGETS = (
    Column("name", "For"),
    Column("amount", "Amount", "money"),
    Column("unit", "Unit"),
    Column("period", "Period"),
    Column("time_zone", "Time zone"),
    Column("thresholds", "Thresholds"),
    Column("from", "From"),
    Column("until", "Until"),
    Column("kill_switch", "Kill switch", "flag", "Whether overspending switches reuse off."),
    *(Column(level, level.replace("_", " ").capitalize(), detail=True) for level in Target.__struct_fields__),
)


def rate_list(reader: Reader) -> Report:
    rows = [
        {"model": rate.model, "tier": rate.tier, "from": rate.effective or None, "currency": rate.currency}
        | {
            meter: None if (price := getattr(rate, meter)) is None else exact_text(price, rate.currency)
            for meter in get_args(Meter)
        }
        for rate in rate_book(reader).rates
    ]
    table = Table("rates", "Rates", _RATES, rows, "None is loaded. Use: cacheledger rates load FILE")
    units = "Prices are per million tokens, and storage is per GB-hour."
    return Report("Rates", coverage(reader), tables=[table], notes=[units])


def budget_list(reader: Reader) -> Report:
    policy = reader.policies.at(reader.now).policy
    rows = [
        {
            "name": describe(budget.target, policy),
            "amount": budget.amount if budget.unit == TOKENS else rounded(budget.amount, budget.unit),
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
    table = Table("budgets", "Budgets", _BUDGETS, rows, "None is loaded. Use: cacheledger budgets load FILE")
    return Report("Budgets", coverage(reader), tables=[table])


def owner_list(reader: Reader) -> Report:
    columns = (
        Column("entity", "Entity"),
        Column("project", "Project"),
        Column("agent", "Agent"),
        Column("from", "From", "time"),
        Column("cost_centre", "Cost centre"),
    )
    limit = reader.viewer.entities
    rows = [
        asdict(owner) | {"from": owner.effective or None}
        for owner in owner_map(reader).owners
        if limit is None or owner.entity in limit
    ]
    table = Table(
        "owners", "Cost centres", columns, rows, "None is loaded. Use: cacheledger owners load FILE"
    )
    return Report("Cost centres", coverage(reader), tables=[table])
