"""Meters hosted providers' tokens, at the loaded contract rate or else at the list price."""

from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any

from cacheledger.core.currencies import EXACT
from cacheledger.core.money.pricing import Charge, make_charge
from cacheledger.core.money.rates import BillingMeter, Price, RateBook
from ledger.analytics.costing.metering.query import JOIN_CUTS, SEGMENT_LEVELS, MeterQuery, MeterReading

_LIFETIMES = ("5m", "30m", "1h", "12h")
_SUMMED = {
    "requests": "1",
    "prompt": "prompt_tokens",
    "cache_read": "read",
    "cache_write": "least(coalesce(cache_write_tokens, 0), prompt_tokens - read)",
    "output": "output_tokens",
    **{f"write_{lifetime}": f"coalesce(cache_write_{lifetime}, 0)" for lifetime in _LIFETIMES},
    **{
        f"list_{name}": f"list_{name}"
        for name in ("input", "cache_write", "cache_read", "output", "other", "without_cache")
    },
}


def hosted_readings(query: MeterQuery) -> Iterator[MeterReading]:
    own = [level for level in query.levels if level not in SEGMENT_LEVELS]
    groups = ", ".join([*own, "service_tier", "list_currency"])
    first = ", ".join(f"sum({value}) AS {name}" for name, value in _SUMMED.items())
    second = ", ".join(f"sum({name}) AS {name}" for name in _SUMMED)
    for row in query.rows(
        f"""SELECT {groups}, since, {second} FROM (
            SELECT {groups}, at_ms // $step * $step AS step_ms, {first} FROM (
                SELECT *, least(coalesce(cached_tokens, 0), prompt_tokens) AS read
                FROM {query.hits} WHERE provider IS NOT NULL
            ) GROUP BY ALL
        ) {JOIN_CUTS} GROUP BY ALL"""
    ):
        row["input"] = row["prompt"] - row["cache_read"] - row["cache_write"]
        prompt = [
            *_charges(query.book, row, "input"),
            *_charges(query.book, row, "cache_write"),
            *_charges(query.book, row, "cache_read"),
        ]
        if row["list_other"]:
            prompt.append(Charge("other", None, 0, row["list_other"], row["list_currency"], listed=True))
        yield MeterReading(
            query.level_values(row),
            row["since"],
            row["requests"],
            prompt,
            _uncached_price(query.book, row),
        )
        if output := _charges(query.book, row, "output"):
            yield MeterReading(query.level_values(row | {"segment_type": "output"}), row["since"], 0, output)


def _charges(book: RateBook, row: Mapping[str, Any], meter: BillingMeter) -> list[Charge]:
    """Prices one meter.

    A cache write uses the tier of its lifetime, such as "1h" or "batch 1h", if the rates have one.
    """
    service, left = row["service_tier"], row[meter]
    found = []
    for lifetime in (*(_LIFETIMES if meter == "cache_write" else ()), None):
        if tokens := min(row[f"write_{lifetime}"], left) if lifetime else left:
            tier = " ".join(filter(None, (service, lifetime))) or None
            price = book.price(row["model"], meter, row["since"], tier, lifetime, service)
            found.append(make_charge(meter, tier, tokens, price))
            left -= tokens
    # The list amount covers the whole meter, so a contract that prices only some lifetimes is ignored.
    if row["list_currency"] and not _has_contract_price(book, row, meter) and (found or row[f"list_{meter}"]):
        return [Charge(meter, service, row[meter], row[f"list_{meter}"], row["list_currency"], listed=True)]
    return found


def _has_contract_price(book: RateBook, row: Mapping[str, Any], meter: BillingMeter) -> bool:
    return book.price(row["model"], meter, row["since"], row["service_tier"]) is not None


def _uncached_price(book: RateBook, row: Mapping[str, Any]) -> Price | None:
    if price := book.price(row["model"], "input", row["since"], row["service_tier"]):
        return price
    if row["list_currency"] and row["prompt"]:
        each: Decimal = EXACT.divide(row["list_without_cache"], row["prompt"])
        return Price(each.scaleb(6, EXACT), row["list_currency"])
    return None
