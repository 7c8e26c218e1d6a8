"""What tokens cost. Currencies are never added together, and tokens with no price are never free."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, NamedTuple

from ledger.core.money.currencies import EXACT, exact_text
from ledger.core.money.rates import Meter, RateBook


class Metered(NamedTuple):
    meter: Meter
    tokens: int
    tier: str | None = None


@dataclass
class Cost:
    amounts: dict[str, Decimal] = field(default_factory=dict)
    """Exact, by currency."""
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
        """The currency with the largest figure leads. With nothing priced, there is no cost to name."""
        texts = {code: exact_text(amount, code) for code, amount in sorted(self.amounts.items())}
        leading = max(texts, key=self.amounts.__getitem__, default=None)
        return {
            "cost": texts.pop(leading) if leading else None,
            "currency": leading,
            "other_currencies": texts,
            "unpriced_tokens": self.unpriced_tokens,
            "unpriced_models": sorted(self.unpriced),
        }


def charge(book: RateBook, model: str, at: int, usage: Iterable[Metered]) -> Cost:
    """Prices each token once, under one meter. A count below zero is charged as none."""
    cost = Cost()
    for meter, tokens, tier in usage:
        if tokens <= 0:
            continue
        if price := book.price(model, meter, at, tier):
            cost.add(Cost({price.currency: EXACT.multiply(price.amount, tokens).scaleb(-6, EXACT)}))
        else:
            cost.add(Cost(unpriced={model: tokens}))
    return cost
