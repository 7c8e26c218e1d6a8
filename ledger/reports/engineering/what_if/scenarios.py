"""What traces and history have in common: the scenarios to try, their prices and their table."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from cacheledger.core.errors import BadInput
from cacheledger.core.money.currencies import round_money
from cacheledger.core.money.pricing import Cost, MeteredTokens, price_usage
from cacheledger.core.money.rates import BillingMeter, RateBook
from cacheledger.core.scopes import SharingMode
from ledger.reports.model import Column, Table

SHARING_MODES: tuple[SharingMode, ...] = get_args(SharingMode)
Capacity = int | Literal["unbounded", "deployed"]
MAX_CAPACITIES = 8
_DEFAULT_CAPACITY_DIVISORS = (64, 16, 4)
_CAPACITY_LABELS = {"unbounded": "unbounded", "deployed": "as deployed"}

COLUMNS = (
    Column("sharing", "Sharing", "text", "Who may reuse whose state. Segment shares each within its scope."),
    Column("capacity", "Capacity", "text", "Of each replica, in tokens. As deployed is each replica's own."),
    Column("capacity_tokens", "Capacity in tokens", "tokens", detail=True),
    Column("hit_rate", "Hit rate", "share", "Cached tokens over prompt tokens."),
    Column("cached_tokens", "Cached tokens", "tokens"),
    Column("out_of_scope_tokens", "Out of scope", "tokens", "Tokens served outside their segment's scope."),
    Column("cost", "Cost", "money", "Of the priced prompt and output tokens. Storage is left out."),
    Column("currency", "Currency"),
    Column("other_currencies", "Other currencies", "text", "Never added to the cost.", detail=True),
    Column("unpriced_tokens", "Unpriced tokens", "tokens", "No rate covers them. They are not free."),
)


@dataclass
class ScenarioTotals:
    """One scenario's totals."""

    book: RateBook
    requests: int = 0
    prompt_tokens: int = 0
    cached_tokens: int = 0
    out_of_scope_tokens: int = 0
    stored_tokens: int = 0
    """By the replica that stored most."""
    _metered: Counter[tuple[str, int, BillingMeter]] = field(default_factory=Counter)

    def __post_init__(self) -> None:
        self._changes = sorted({0, *self.book.change_times()})

    def add(self, model: str, at: int, prompt: int, cached: int, written: int, output: int) -> None:
        """`written` is the part of the uncached prompt that was stored."""
        self.requests += 1
        self.prompt_tokens += prompt
        self.cached_tokens += cached
        since = self._changes[bisect_right(self._changes, at) - 1]
        self._metered[model, since, "input"] += prompt - cached - written
        self._metered[model, since, "cache_write"] += written
        self._metered[model, since, "cache_read"] += cached
        self._metered[model, since, "output"] += output

    def cost(self) -> Cost:
        """As in the ledger's own costs, a write with no price of its own is input."""
        whole = Cost()
        for (model, at, meter), tokens in self._metered.items():
            plain = meter == "cache_write" and not self.book.price(model, meter, at, "device")
            paid: BillingMeter = "input" if plain else meter
            tier = "device" if paid in ("cache_read", "cache_write") else None
            whole.add(price_usage(self.book, model, at, [MeteredTokens(paid, tokens, tier)]))
        return whole


def run_scenarios(
    run: Callable[[SharingMode, Capacity], ScenarioTotals],
    sharing: Sequence[SharingMode] = (),
    capacities: Sequence[int] = (),
    *,
    deployed: bool = False,
) -> dict[tuple[SharingMode, Capacity], ScenarioTotals]:
    """By default, every mode at about 1/64, 1/16 and 1/4 of what the first stores, and always unbounded."""
    if len(set(capacities)) > MAX_CAPACITIES:
        raise BadInput(f"give at most {MAX_CAPACITIES} capacities")
    if not all(0 < each < 2**40 for each in capacities):
        raise BadInput("a capacity is a number of tokens, from 1 to below 2^40")
    modes = _chosen_modes(sharing)
    first = run(modes[0], "unbounded")
    sizes = set(capacities) or {
        int(float(f"{first.stored_tokens // part:.0e}")) for part in _DEFAULT_CAPACITY_DIVISORS
    }
    tried: list[Capacity] = [*sorted(sizes - {0}), "unbounded"]
    if deployed:
        tried.append("deployed")
    tallies = {}
    for mode in modes:
        whole = first if mode == modes[0] else run(mode, "unbounded")
        for size in tried:
            all_fits = size >= whole.stored_tokens if isinstance(size, int) else size == "unbounded"
            tallies[mode, size] = whole if all_fits else run(mode, size)
    return tallies


def count_scenarios(sharing: Sequence[SharingMode], capacities: Sequence[int]) -> int:
    """The most runs that `run_scenarios` makes without `deployed`, as the total for a progress bar."""
    bounded = len(set(capacities)) or len(_DEFAULT_CAPACITY_DIVISORS)
    return len(_chosen_modes(sharing)) * (bounded + 1)


def _chosen_modes(sharing: Sequence[SharingMode]) -> list[SharingMode]:
    if not set(sharing) <= set(SHARING_MODES):
        raise BadInput(f"--sharing must be one of {', '.join(SHARING_MODES)}")
    return [mode for mode in SHARING_MODES if not sharing or mode in sharing]


def costs_are_comparable(rows: Sequence[Mapping[str, Any]]) -> bool:
    """Whether every token of every scenario is priced, all in one currency."""
    one_currency = len({row["currency"] for row in rows}) == 1
    return one_currency and not any(row["unpriced_tokens"] or row["other_currencies"] for row in rows)


def scenario_row(
    sharing: str, capacity: Capacity, prompt: int, cached: int, outside: int, cost: Cost
) -> dict[str, Any]:
    """What rounds to nothing keeps its digits, so that it is not shown as free."""
    amounts = {code: round_money(amount, code) or amount.normalize() for code, amount in cost.amounts.items()}
    leading = max(sorted(amounts), key=amounts.__getitem__, default=None)
    return {
        "sharing": sharing,
        "capacity": f"{capacity:,}" if isinstance(capacity, int) else _CAPACITY_LABELS[capacity],
        "capacity_tokens": capacity if isinstance(capacity, int) else None,
        "hit_rate": cached / prompt if prompt else None,
        "cached_tokens": cached,
        "out_of_scope_tokens": outside,
        "cost": amounts.pop(leading) if leading else None,
        "currency": leading,
        "other_currencies": {code: f"{amount:f}" for code, amount in sorted(amounts.items())},
        "unpriced_tokens": cost.unpriced_tokens,
    }


def scenario_table(
    tallies: dict[tuple[SharingMode, Capacity], ScenarioTotals], first: Sequence[dict[str, Any]] = ()
) -> Table:
    rows = [
        *first,
        *(
            scenario_row(
                *scenario, each.prompt_tokens, each.cached_tokens, each.out_of_scope_tokens, each.cost()
            )
            for scenario, each in tallies.items()
        ),
    ]
    shown = {key for key in ("other_currencies", "unpriced_tokens") if any(each[key] for each in rows)}
    columns = [
        each._replace(detail=each.key not in shown)
        if each.key in ("other_currencies", "unpriced_tokens")
        else each
        for each in COLUMNS
    ]
    return Table("scenarios", "Scenarios", columns, rows, "No engine served a request in this period.")
