"""Dated rate cards. A rate applies from its start until the next rate for the same model and tier."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from decimal import Decimal
from typing import Literal, NamedTuple, get_args

from cacheledger.core.entries import AdminAction
from cacheledger.core.errors import BadInput
from cacheledger.core.events import FrozenValue, Instant, Name
from cacheledger.core.money.loads import remaining_rows

BillingMeter = Literal["input", "cache_write", "cache_read", "output", "storage"]


class Rate(FrozenValue, frozen=True, kw_only=True):
    """Token prices are per million, and storage is per GB-hour (10^9 bytes). A missing price is not zero."""

    model: Name
    tier: Name | None = None
    """A cache tier or a provider's service tier. Its prices take precedence over those with no tier."""
    effective: Instant = 0
    currency: Name
    input: Decimal | None = None
    cache_write: Decimal | None = None
    cache_read: Decimal | None = None
    output: Decimal | None = None
    storage: Decimal | None = None

    @property
    def name(self) -> str:
        return f"{self.model} ({self.tier})" if self.tier else self.model

    @property
    def series(self) -> tuple[str, str]:
        return self.model.casefold(), self.tier or ""

    @property
    def start(self) -> int:
        return self.effective

    @property
    def key(self) -> tuple[str, str, int]:
        """A later load replaces the rate with the same key."""
        return *self.series, self.effective


def validate_rate(rate: Rate) -> None:
    meters = get_args(BillingMeter)
    if all(getattr(rate, meter) is None for meter in meters):
        raise BadInput(f"the rate has no price; fill in one of {', '.join(meters)}")


class RatesLoaded(AdminAction, frozen=True, tag="rates"):
    rates: tuple[Rate, ...]
    source: str
    removed: tuple[Rate, ...] = ()


class Price(NamedTuple):
    amount: Decimal
    currency: str


class RateBook:
    """The result of all loads, given oldest first. Model names are compared case-insensitively."""

    def __init__(self, loads: Iterable[RatesLoaded] = ()) -> None:
        newest = remaining_rows((load.rates, load.removed) for load in loads)
        self.rates = [newest[key] for key in sorted(newest)]
        self._timelines: dict[tuple[str, str], list[Rate]] = defaultdict(list)
        for rate in self.rates:
            self._timelines[rate.series].append(rate)

    def change_times(self) -> set[int]:
        """Returns every instant at which a price may change."""
        return {rate.effective for rate in self.rates}

    def has_price_for(self, meter: BillingMeter) -> bool:
        """Whether any rate, of any model or time, has a price for the meter."""
        return any(getattr(rate, meter) is not None for rate in self.rates)

    def price(self, model: str, meter: BillingMeter, at: int, *tiers: str | None) -> Price | None:
        """Returns the price of the first of these tiers that has one, or else of the rate with no tier."""
        for name in (*filter(None, tiers), ""):
            timeline = self._timelines.get((model.casefold(), name), [])
            if started := bisect_right(timeline, at, key=lambda rate: rate.effective):
                rate = timeline[started - 1]
                if (amount := getattr(rate, meter)) is not None:
                    return Price(amount, rate.currency)
        return None
