"""Splits a rounded cost by meter, so that the meters add up to it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any

from cacheledger.core.money.nested_rounding import GroupPath, exact_sum, round_nested
from cacheledger.core.money.pricing import GB_HOUR, Charge
from ledger.analytics.costing.cost import Spend
from ledger.reports.finance.spend_rows import COST, CURRENCY, METER_LABELS, meter_cost
from ledger.reports.model import Column

METER_COLUMNS = (
    Column("meter", "Charge", definition="What the tokens were billed as."),
    Column("tokens", "Tokens", "tokens", "Each token is under one kind of charge."),
    Column("gb_hours", "GB-hours", "count", "Cached data (KV bytes) held over time. A GB is 10^9 bytes."),
    COST,
    CURRENCY,
    Column("priced_by", "Priced by"),
)
_ORDER = list(METER_LABELS)


def cost_cells(spends: Sequence[Spend], code: str, cost: Decimal) -> dict[str, Decimal]:
    """A row's `cost`, and the part of it under each meter."""
    exact: dict[GroupPath, Decimal] = {
        (index,): meter_cost(spends, meter, code) for index, meter in enumerate(_ORDER)
    }
    parts = round_nested(exact, code, cost)
    return {COST.key: cost} | {f"{meter}_cost": parts[index,] for index, meter in enumerate(_ORDER)}


def meter_rows(spends: Sequence[Spend], costs: Mapping[str, Decimal]) -> Iterator[dict[str, Any]]:
    """`costs` has the rounded total in each currency."""
    groups: dict[tuple[int, str, bool], list[Charge]] = defaultdict(list)
    for charge in (charge for each in spends for charge in each.charges):
        groups[_ORDER.index(charge.meter), charge.currency or "", charge.listed].append(charge)
    exact: dict[str, dict[GroupPath, Decimal]] = defaultdict(dict)
    for (index, code, listed), charges in groups.items():
        exact[code][index, listed] = exact_sum(each.amount or Decimal(0) for each in charges)
    amounts = {code: round_nested(parts, code, costs.get(code)) for code, parts in exact.items() if code}
    for (index, code, listed), charges in sorted(groups.items()):
        meter, quantity = _ORDER[index], sum(each.quantity for each in charges)
        yield {
            "meter": METER_LABELS[meter],
            "tokens": None if meter in ("storage", "other") else quantity,
            "gb_hours": round(quantity / GB_HOUR, 3) if meter == "storage" else None,
            "cost": amounts[code][index, listed] if code else None,
            "currency": code or None,
            "priced_by": "List price" if listed else "Rate card" if code else "Unpriced",
        }
