"""A group's spend as rows: one for each currency, the first of which has the counts."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from functools import reduce
from typing import Any

from cacheledger.core.money.currencies import EXACT
from cacheledger.core.money.pricing import trim_for_display
from ledger.analytics.costing.cost import Spend, total_cost
from ledger.reports.finance.request_outcomes import MIN_COLD_REQUESTS, RETRY_WITHIN_MS
from ledger.reports.model import Column

METER_LABELS = {
    "input": "Uncached input",
    "cache_write": "Cache writes",
    "cache_read": "Cache reads",
    "output": "Output",
    "storage": "Storage",
    "other": "Other charges",
}
REUSED = Column("reused_tokens", "Reused", "tokens", "Prompt tokens served from cache.")
COST = Column(
    "cost", "Cost", "money", "Tokens and storage, at the rates in force or a provider's list price."
)
CURRENCY = Column("currency", "Currency", definition="Currencies are never added: each has its own line.")
UNPRICED = Column("unpriced_tokens", "Unpriced", "tokens", "Tokens that no rate covers. They are not free.")
AVOIDED = Column(
    "estimated_cost_avoided",
    "Est. cost avoided",
    "money",
    "An estimate, not cash: the reused tokens at the price of uncached input, less what reading them cost.",
)
LATENCY = Column(
    "estimated_latency_avoided_ms",
    "Est. wait avoided",
    "duration",
    "An estimate: tokens reused on the device, at the time a token takes in the route's own cold requests. "
    f"There is none for a route with fewer than {MIN_COLD_REQUESTS} cold requests, or all of one length.",
)
TOOL_CALLS = Column("tool_calls", "Tool calls", "count", "Those that the answers asked for.")
RETRIES = Column(
    "retries",
    "Retries",
    "count",
    f"Requests followed within {RETRY_WITHIN_MS // 60_000} minutes by the same prompt from the same caller "
    "or, where they called no tool, by another request of the same conversation and turn.",
)
DETAILS = (
    *(Column(f"{meter}_cost", label, "money", detail=True) for meter, label in METER_LABELS.items()),
    Column("exact_cost", "Exact cost", "money", detail=True),
    Column("uncalibrated_tokens", "Reused, with no estimate of wait", "tokens", detail=True),
)

PrefillSlopes = Mapping[tuple[str, str], float]


def exact_sum(amounts: Iterable[Decimal]) -> Decimal:
    return reduce(EXACT.add, amounts, Decimal(0))


def group_spend(spends: Iterable[Spend], *levels: str) -> dict[tuple[Any, ...], list[Spend]]:
    groups: dict[tuple[Any, ...], list[Spend]] = defaultdict(list)
    for each in spends:
        groups[tuple(each.levels[level] for level in levels)].append(each)
    return dict(groups)


def meter_quantity(spends: Iterable[Spend], meter: str) -> int:
    return sum(charge.quantity for each in spends for charge in each.charges if charge.meter == meter)


def meter_cost(spends: Iterable[Spend], meter: str, code: str) -> Decimal:
    charges = (charge for each in spends for charge in each.charges)
    return exact_sum(
        each.amount or Decimal(0) for each in charges if (each.meter, each.currency) == (meter, code)
    )


def cost_avoided(spends: Sequence[Spend], code: str) -> Decimal | None:
    """None where tokens were reused and no price lets them be compared."""
    known = [each.saved.amounts[code] for each in spends if code in each.saved.amounts]
    return exact_sum(known) if known or not meter_quantity(spends, "cache_read") else None


def rows_by_currency(
    spends: Sequence[Spend],
    slopes: PrefillSlopes,
    shown: Callable[[Decimal, str], Decimal],
    **counts: int | None,
) -> Iterator[dict[str, Any]]:
    """The spends are split by route. `shown` rounds an amount, and `counts` join the first row."""
    cost = total_cost(spends)
    first: dict[str, Any] = {
        "requests": sum(each.requests for each in spends),
        "tokens": sum(each.tokens for each in spends),
        REUSED.key: meter_quantity(spends, "cache_read"),
        UNPRICED.key: cost.unpriced_tokens,
        **_wait_avoided(spends, slopes),
        **counts,
    }
    row = dict.fromkeys(column.key for column in (COST, CURRENCY, AVOIDED, *DETAILS)) | first
    if not cost.amounts:
        yield row
    for code, exact in sorted(cost.amounts.items()):
        saved = cost_avoided(spends, code)
        yield row | {
            COST.key: shown(exact, code),
            CURRENCY.key: code,
            AVOIDED.key: None if saved is None else shown(saved, code),
            "exact_cost": trim_for_display(exact),
            **{f"{meter}_cost": shown(meter_cost(spends, meter, code), code) for meter in METER_LABELS},
        }
        row |= dict.fromkeys(first)


def _wait_avoided(spends: Sequence[Spend], slopes: PrefillSlopes) -> dict[str, int | None]:
    estimates, left = [], meter_quantity(spends, "cache_read")
    for each in spends:
        if slope := slopes.get((each.levels["route"], each.levels["model"])):
            tokens = sum(c.quantity for c in each.charges if (c.meter, c.tier) == ("cache_read", "device"))
            estimates.append(slope * tokens / 1000)
            left -= tokens
    return {LATENCY.key: round(sum(estimates)) if estimates else None, "uncalibrated_tokens": left}
