"""Tiny ledgers to close. Unless a test says otherwise, a token of plain input costs one dollar."""

from decimal import Decimal

from cacheledger.core.events import CacheContract, EngineStop, Reuse
from cacheledger.core.money.rates import Rate, RatesLoaded
from tests.support.events import POLICY, T0, eviction, hit, labels, send, start, store

HOUR = 3_600_000
PUBLIC = labels("system", "public", "public", None)


def price(ledger, model="m", currency="USD", effective=0, **prices):
    prices = {"input": 10**6, "cache_read": 0, "output": 0, **prices}
    prices = {meter: Decimal(each) for meter, each in prices.items()}
    rate = Rate(model=model, currency=currency, effective=effective, **prices)
    ledger.record(RatesLoaded((rate,), "test"), "test")


def begin(ledger, **prices):
    ledger.apply_policy(POLICY, "policy", "test")
    price(ledger, **prices)
    send(ledger, [start(contract=CacheContract("m", kv_bytes_per_token=10**9))])


def write(request, entity, tokens, at=T0, **more):
    return [
        hit(request, entity, tokens, at=at, **more),
        store(request, tokens, at, PUBLIC, writer_entity=entity),
    ]


def read(request, entity, writer, tokens, at=T0, **more):
    reuse = Reuse(at, request, 0, 0, tokens, PUBLIC, entity, writer, None, 0, T0)
    return [hit(request, entity, tokens, tokens, at, **more), reuse]


def shared_prefix(ledger):
    """Alpha writes 100 tokens that stay two hours. Beta reads them twice and Gamma once."""
    readers = [*read("b1", "beta", "w", 100), *read("b2", "beta", "w", 100), *read("g", "gamma", "w", 100)]
    private = [*write("p", "alpha", 7), *read("a", "alpha", "p", 7)]
    gone = [eviction("p", 7, T0 + HOUR, PUBLIC), eviction("w", 100, T0 + 2 * HOUR, PUBLIC)]
    send(ledger, [*write("w", "alpha", 100), *readers, *private, *gone, EngineStop(T0 + 3 * HOUR)])
