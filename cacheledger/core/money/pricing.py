"""Prices tokens and storage. Currencies are never added together, and unpriced tokens are never free."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from decimal import ROUND_UP, Context, Decimal
from typing import Any, Literal, NamedTuple

from cacheledger.core.currencies import EXACT, format_exact
from cacheledger.core.money.rates import BillingMeter, Price, RateBook
from cacheledger.core.times import HOUR_MS

GB_HOUR = 10**9 * HOUR_MS
"""One GB-hour in byte-milliseconds, the unit in which storage is metered."""

# A price per hour has no exact decimal form per millisecond. The price is rounded once and amounts never are,
# so the parts of a period always add up to the whole. It is rounded up so that an amount of exactly half a
# minor unit does not fall just short and round down.
_PER_BYTE_MS = Context(prec=28, rounding=ROUND_UP)
_FINEST_SHOWN = Decimal("1e-18")


class MeteredTokens(NamedTuple):
    meter: BillingMeter
    tokens: int
    tier: str | None = None


class Charge(NamedTuple):
    meter: BillingMeter | Literal["other"]
    """The meter `other` is for a provider's fees besides tokens, such as web searches."""
    tier: str | None
    quantity: int
    """Tokens, or byte-milliseconds of storage."""
    amount: Decimal | None = None
    """The exact cost, or None if unpriced. Add amounts in the decimal context `EXACT`."""
    currency: str | None = None
    price: Decimal | None = None
    """The price as on the rate card: per million tokens, or per GB-hour."""
    listed: bool = False
    """Whether the amount is the provider's list price."""


@dataclass
class Cost:
    amounts: dict[str, Decimal] = field(default_factory=dict)
    """The exact amount in each currency."""
    unpriced: dict[str, int] = field(default_factory=dict)
    """Tokens that no rate covers, by model."""

    @property
    def unpriced_tokens(self) -> int:
        return sum(self.unpriced.values())

    def add(self, other: "Cost") -> None:
        for code, amount in other.amounts.items():
            self.amounts[code] = EXACT.add(self.amounts.get(code, 0), amount)
        for model, tokens in other.unpriced.items():
            self.unpriced[model] = self.unpriced.get(model, 0) + tokens

    def summary_fields(self) -> dict[str, Any]:
        """Returns the cost in the currency with the largest amount, and the other currencies separately.

        If nothing is priced, `cost` and `currency` are None.
        """
        texts = {
            code: format_exact(trim_for_display(amount), code)
            for code, amount in sorted(self.amounts.items())
        }
        leading = max(texts, key=self.amounts.__getitem__, default=None)
        return {
            "cost": texts.pop(leading) if leading else None,
            "currency": leading,
            "other_currencies": texts,
            "unpriced_tokens": self.unpriced_tokens,
            "unpriced_models": sorted(self.unpriced),
        }


def trim_for_display(amount: Decimal) -> Decimal:
    """Rounds to 18 places, which removes only the excess from rounding the storage price up."""
    return amount.quantize(_FINEST_SHOWN, context=EXACT).normalize(EXACT)


def make_charge(meter: BillingMeter, tier: str | None, quantity: int, price: Price | None) -> Charge:
    if price is None:
        return Charge(meter, tier, quantity)
    each = (
        _PER_BYTE_MS.divide(price.amount, GB_HOUR) if meter == "storage" else price.amount.scaleb(-6, EXACT)
    )
    return Charge(meter, tier, quantity, EXACT.multiply(each, quantity), price.currency, price.amount)


def cost_of(model: str, charges: Iterable[Charge]) -> Cost:
    cost = Cost()
    for each in charges:
        if each.amount is not None and each.currency:
            cost.amounts[each.currency] = EXACT.add(cost.amounts.get(each.currency, 0), each.amount)
        else:
            cost.unpriced[model] = cost.unpriced.get(model, 0) + each.quantity
    return cost


def charges_for(book: RateBook, model: str, at: int, usage: Iterable[MeteredTokens]) -> list[Charge]:
    """Prices each token once, under one meter. A negative count is treated as zero."""
    return [
        make_charge(meter, tier, tokens, book.price(model, meter, at, tier))
        for meter, tokens, tier in usage
        if tokens > 0
    ]


def price_usage(book: RateBook, model: str, at: int, usage: Iterable[MeteredTokens]) -> Cost:
    return cost_of(model, charges_for(book, model, at, usage))


def cost_above_input(
    charges: Iterable[Charge], meter: BillingMeter, uncached: Price | None
) -> dict[str, Decimal]:
    """Returns how much more a meter's tokens cost than uncached input would have.

    Charges in a different currency from the input price are skipped.
    """
    found: dict[str, Decimal] = {}
    for each in charges:
        if (
            uncached
            and each.meter == meter
            and each.amount is not None
            and each.currency == uncached.currency
        ):
            plain = EXACT.multiply(uncached.amount, each.quantity).scaleb(-6, EXACT)
            more = EXACT.subtract(each.amount, plain)
            found[uncached.currency] = EXACT.add(found.get(uncached.currency, 0), more)
    return found
