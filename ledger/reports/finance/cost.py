"""Tokens are summed in DuckDB over spans in which no price changes, then priced in Decimal."""

from collections.abc import Iterable, Sequence
from math import gcd
from typing import NamedTuple

from ledger.core.money.pricing import Cost, Metered, charge
from ledger.core.money.rates import RateBook, RatesLoaded
from ledger.core.times import Period
from ledger.reports.reader import EVERYTHING, Filters, Reader

LEVELS = ("entity", "project", "agent", "population", "model")
"""What a request itself says of who pays."""

# Cached tokens beyond the prompt are not charged, and a request that reported none is charged in full.
# Summing by $step first keeps the ASOF join small.
_TOKENS = """
WITH capped AS (
    SELECT {levels}, at_ms // $step * $step AS step_ms, prompt_tokens, output_tokens,
        least(coalesce(cached_tokens, 0), prompt_tokens) AS cached,
        least(cached_storage, cached) AS from_storage, least(cached_host, cached - from_storage) AS from_host
    FROM hits WHERE {where}
), steps AS (
    SELECT {levels}, step_ms, count(*) AS requests, sum(prompt_tokens) AS prompt, sum(cached) AS cached,
        sum(from_host) AS host, sum(from_storage) AS storage, sum(output_tokens) AS output
    FROM capped GROUP BY ALL
)
SELECT {levels}, since, sum(requests) AS requests, sum(prompt) AS prompt, sum(cached) AS cached,
    sum(host) AS host, sum(storage) AS storage, sum(output) AS output
FROM steps ASOF JOIN (SELECT unnest($cuts::BIGINT[]) AS since) ON step_ms >= since
GROUP BY ALL
"""


class Spend(NamedTuple):
    """Of one group of requests, from `since` up to the next cut."""

    levels: dict[str, str | None]
    since: int
    requests: int
    tokens: int
    cost: Cost


def rate_book(reader: Reader) -> RateBook:
    return RateBook(each.act for each in reader.ledger.acts(RatesLoaded))


def spend(reader: Reader, filters: Filters, by: Sequence[str] = (), cuts: Iterable[int] = ()) -> list[Spend]:
    """Grouped by model and the other `LEVELS` named. No group's requests lie on both sides of a cut."""
    book = rate_book(reader)
    instants = sorted({0, *cuts, *book.changes()})
    levels = [level for level in LEVELS if level in (*by, "model")]
    sql = _TOKENS.format(levels=", ".join(levels), where=filters.where("entity"))
    found = []
    for row in reader.rows(sql, filters, cuts=instants, step=gcd(*instants) or filters.period.end or 1):
        usage = [
            Metered("input", row["prompt"] - row["cached"]),
            Metered("cache_read", row["cached"] - row["host"] - row["storage"], "device"),
            Metered("cache_read", row["host"], "host"),
            Metered("cache_read", row["storage"], "storage"),
            Metered("output", row["output"]),
        ]
        charged = charge(book, row["model"], row["since"], usage)
        names = {level: row[level] for level in levels}
        found.append(Spend(names, row["since"], row["requests"], row["prompt"] + row["output"], charged))
    return found


def total(spends: Iterable[Spend]) -> Cost:
    whole = Cost()
    for each in spends:
        whole.add(each.cost)
    return whole


def cost(reader: Reader, within: Filters | Period = EVERYTHING) -> Cost:
    return total(spend(reader, within if isinstance(within, Filters) else Filters(within)))
