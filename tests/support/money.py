"""Rate cards for tests."""

from decimal import Decimal

from cacheledger.core.money.rates import Rate, RatesLoaded

KV_70B = 2 * 80 * 8 * 128 * 2


def rate(model="m", currency="USD", effective=0, tier=None, **prices):
    prices = {meter: Decimal(price) for meter, price in prices.items()}
    return Rate(model=model, currency=currency, effective=effective, tier=tier, **prices)


def load_rates(ledger, *rates):
    ledger.record(RatesLoaded(rates, "rates"), "test")
