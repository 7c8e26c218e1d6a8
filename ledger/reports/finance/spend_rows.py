"""Turns a group's spend into table rows, one for each currency. Only the first row has the counts."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any

from cacheledger.core.money.nested_rounding import GroupPath, exact_sum, round_nested
from cacheledger.core.money.pricing import trim_for_display
from ledger.analytics.costing.cost import Spend, total_cost
from ledger.analytics.newest_requests import MAX_SAMPLED_REQUESTS
from ledger.analytics.projections.rollups.retries import RETRY_WITHIN_MS
from ledger.reports.finance.request_outcomes import MIN_COLD_REQUESTS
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
CURRENCY = Column(
    "currency", "Currency", definition="Currencies are never added together. Each has its own row."
)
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
    "An estimate of the waiting that reuse spared: tokens reused from GPU memory, times the delay that "
    "one more computed token adds. That is fitted to the service's cold requests (less than half cached), "
    f"through the medians of their shorter and longer halves. It needs {MIN_COLD_REQUESTS} cold requests, "
    f"with the longer half a quarter longer, and slower, among the newest {MAX_SAMPLED_REQUESTS:,} requests.",
)
TOOL_CALLS = Column(
    "tool_calls",
    "Tool calls",
    "count",
    "The tool calls that the model's responses asked for. Like retries, they belong to whole requests, so a "
    "split by prompt part or scope has none.",
)
RETRIES = Column(
    "retries",
    "Retries",
    "count",
    f"Requests followed within {RETRY_WITHIN_MS // 60_000} minutes by the same prompt from the same caller "
    "or, where they called no tool, by another request of the same conversation and turn. An erased "
    "person's retries are no longer counted.",
)
DETAILS = (
    *(Column(f"{meter}_cost", label, "money", detail=True) for meter, label in METER_LABELS.items()),
    Column("exact_cost", "Exact cost", "money", "Before rounding, to at most 18 decimal places.", True),
    Column("uncalibrated_tokens", "Reused, with no estimate of wait", "tokens", detail=True),
)

PrefillSlopes = Mapping[tuple[str, str], float]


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
    """Returns None if tokens were reused but no input price is known to compare them with."""
    known = [each.saved.amounts[code] for each in spends if code in each.saved.amounts]
    return exact_sum(known) if known or not meter_quantity(spends, "cache_read") else None


def rows_by_currency(
    spends: Sequence[Spend],
    slopes: PrefillSlopes,
    round_amount: Callable[[Decimal, str], Decimal],
    **counts: int | None,
) -> Iterator[dict[str, Any]]:
    """`spends` must be grouped by route. `round_amount` rounds money, and `counts` go in the first row."""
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
            COST.key: round_amount(exact, code),
            CURRENCY.key: code,
            AVOIDED.key: None if saved is None else round_amount(saved, code),
            "exact_cost": trim_for_display(exact),
            **{
                f"{meter}_cost": round_amount(meter_cost(spends, meter, code), code) for meter in METER_LABELS
            },
        }
        row |= dict.fromkeys(first)


def round_column(rows: Sequence[dict[str, Any]], key: str, exact: Sequence[Decimal | None]) -> None:
    """Sets a money column from each row's exact amount, so that it adds up to its total, rounded once."""
    by_currency: dict[str, dict[GroupPath, Decimal]] = defaultdict(dict)
    for index, amount in enumerate(exact):
        if amount is not None:
            by_currency[rows[index]["currency"]][index,] = amount
    rounded = {code: round_nested(parts, code) for code, parts in by_currency.items()}
    for index, row in enumerate(rows):
        if exact[index] is not None:
            row[key] = rounded[row["currency"]][index,]


def _wait_avoided(spends: Sequence[Spend], slopes: PrefillSlopes) -> dict[str, int | None]:
    estimates, left = [], meter_quantity(spends, "cache_read")
    for each in spends:
        if slope := slopes.get((each.levels["route"], each.levels["model"])):
            tokens = sum(c.quantity for c in each.charges if (c.meter, c.tier) == ("cache_read", "device"))
            estimates.append(slope * tokens / 1000)
            left -= tokens
    return {LATENCY.key: round(sum(estimates)) if estimates else None, "uncalibrated_tokens": left}
