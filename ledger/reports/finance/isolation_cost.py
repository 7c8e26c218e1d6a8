"""Estimates what isolation costs: prefixes that were computed again because another scope had them."""

from typing import NamedTuple

from cacheledger.core.currencies import EXACT
from cacheledger.core.money.pricing import Cost, make_charge
from ledger.analytics.costing.cost import rate_book
from ledger.analytics.costing.metering.query import MeterQuery
from ledger.analytics.reader import Filters, LedgerReader

ISOLATION_NOTE = (
    "The cost of keeping apart counts text that a server computed again although it had seen it from the "
    "same entity, because the copy was for another project, user or conversation. It assumes that the copy "
    "was still cached. It leaves out text that only another entity or server had, paused reuse, expiry, text "
    "that may not be cached at all, hosted providers, and writing and storing the extra copies."
)


class IsolationCost(NamedTuple):
    tokens: int
    cost: Cost
    """Tokens are unpriced unless input and cache reads both have a price, in one currency."""


def isolation_cost(reader: LedgerReader, filters: Filters) -> IsolationCost:
    """Prices the `out_of_scope` misses as input less a cache read, at the rates of their time."""
    book = rate_book(reader)
    query = MeterQuery(reader, filters, (), sorted({0, *book.change_times()}), book)
    rows = query.summed(query.source("isolation"), ["model"], ["tokens"])
    cost = Cost()
    for row in rows:
        model, at, tokens = row["model"] or "", row["since"], row["tokens"]
        paid = make_charge("input", None, tokens, book.price(model, "input", at))
        read = make_charge("cache_read", "device", tokens, book.price(model, "cache_read", at, "device"))
        if paid.amount is None or read.amount is None or not paid.currency or paid.currency != read.currency:
            cost.add(Cost(unpriced={model: tokens}))
        else:
            cost.add(Cost({paid.currency: EXACT.subtract(paid.amount, read.amount)}))
    return IsolationCost(sum(row["tokens"] for row in rows), cost)
