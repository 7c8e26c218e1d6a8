"""The one costing function. Its sums are the same however they are grouped or cut."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

from cacheledger.core.entries import ADMIN_LOG, ActionT
from cacheledger.core.money.currencies import EXACT
from cacheledger.core.money.owners import CostCentreMap, OwnersLoaded
from cacheledger.core.money.pricing import Charge, Cost, cost_above_input, cost_of
from cacheledger.core.money.rates import RateBook, RatesLoaded
from cacheledger.core.times import Period
from ledger.analytics.costing.metering.hosted import hosted_readings
from ledger.analytics.costing.metering.query import MeterQuery, MeterReading
from ledger.analytics.costing.metering.storage import storage_readings
from ledger.analytics.costing.metering.tokens import token_readings
from ledger.analytics.reader import NO_FILTERS, Filters, LedgerReader

SPEND_LEVELS = (
    "entity",
    "cost_centre",
    "project",
    "agent",
    "population",
    "model",
    "segment_type",
    "scope",
    "route",
    "engine",
)
_REQUEST_LEVELS = ("request", "segment")
_COST_CENTRE_KEYS = ("entity", "project", "agent")

LogSizes = Mapping[str, int] | None


class Spend(NamedTuple):
    """Of one group, from `since` up to the next cut. A level is None where nothing names it."""

    levels: dict[str, Any]
    since: int
    requests: int
    """Split by segment, a request counts in its first."""
    tokens: int
    """Prompt and output."""
    cost: Cost
    charges: tuple[Charge, ...]
    saved: Cost
    """An estimate: the cache reads at the price of plain input, less what they cost."""
    premium: Cost
    """What the cache writes cost beyond the price of plain input."""


def rate_book(reader: LedgerReader, sizes: LogSizes = None) -> RateBook:
    return RateBook(_actions_at_sizes(reader, RatesLoaded, sizes))


def cost_centre_map(reader: LedgerReader, sizes: LogSizes = None) -> CostCentreMap:
    return CostCentreMap(_actions_at_sizes(reader, OwnersLoaded, sizes))


def hosted_providers(reader: LedgerReader) -> set[str]:
    """The values of the level "engine" that are hosted providers."""
    return {boot.engine for boot in reader.boots if boot.origin == "provider"}


def compute_spend(
    reader: LedgerReader,
    filters: Filters,
    by: Sequence[str] = (),
    cuts: Iterable[int] = (),
    *,
    sizes: LogSizes = None,
    requests: Sequence[str] | None = None,
) -> list[Spend]:
    """Grouped by model and the other `SPEND_LEVELS` named. No group lies on both sides of a cut.

    `sizes` costs the ledger as it stood: events by their log's size, rates and cost centres by the admin
    log's. `requests` keeps only those named, which may then be split by "request" and "segment" too.
    """
    book = rate_book(reader, sizes)
    wanted = [level for level in (*SPEND_LEVELS, *_REQUEST_LEVELS) if level in (*by, "model")]
    owners = cost_centre_map(reader, sizes) if "cost_centre" in by else CostCentreMap()
    needed = dict.fromkeys([*wanted, *(_COST_CENTRE_KEYS if owners.owners else ())])
    needed.pop("cost_centre", None)
    instants = sorted({0, *(max(cut, 0) for cut in cuts), *book.change_times(), *owners.change_times()})
    question = MeterQuery(reader, filters, list(needed), instants, book, sizes, requests)
    groups: dict[tuple[Any, ...], list[MeterReading]] = defaultdict(list)
    for each in chain(token_readings(question), hosted_readings(question), storage_readings(question)):
        entity, project, agent = map(each.levels.get, _COST_CENTRE_KEYS)
        names = each.levels | {"cost_centre": owners.cost_centre(entity, project, agent, each.since)}
        groups[each.since, *(names[level] for level in wanted)].append(each)
    return [
        _sum_readings(dict(zip(wanted, names, strict=True)), since, readings)
        for (since, *names), readings in groups.items()
    ]


def total_cost(spends: Iterable[Spend]) -> Cost:
    whole = Cost()
    for each in spends:
        whole.add(each.cost)
    return whole


def compute_cost(reader: LedgerReader, within: Filters | Period = NO_FILTERS) -> Cost:
    return total_cost(compute_spend(reader, within if isinstance(within, Filters) else Filters(within)))


def _actions_at_sizes(reader: LedgerReader, kind: type[ActionT], sizes: LogSizes) -> list[ActionT]:
    recorded = reader.ledger.admin_actions(kind)
    return [each.act for each in recorded if sizes is None or each.entry < sizes.get(ADMIN_LOG, 0)]


def _sum_readings(levels: dict[str, Any], since: int, readings: Sequence[MeterReading]) -> Spend:
    charges = tuple(charge for each in readings for charge in each.charges)
    saved, premium = Cost(), Cost()
    for each in readings:
        reads = cost_above_input(each.charges, "cache_read", each.uncached)
        saved.add(Cost({code: EXACT.minus(amount) for code, amount in reads.items()}))
        premium.add(Cost(cost_above_input(each.charges, "cache_write", each.uncached)))
    tokens = sum(charge.quantity for charge in charges if charge.meter != "storage")
    requests = sum(each.requests for each in readings)
    return Spend(levels, since, requests, tokens, cost_of(levels["model"], charges), charges, saved, premium)
