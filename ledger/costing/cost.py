"""The one costing function. Its sums are the same however they are grouped or cut."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

from ledger.core.entries import ADMIN_LOG, ActT
from ledger.core.money.currencies import EXACT
from ledger.core.money.owners import OwnerMap, OwnersLoaded
from ledger.core.money.pricing import Charge, Cost, above_input, cost_of
from ledger.core.money.rates import RateBook, RatesLoaded
from ledger.core.times import Period
from ledger.costing.metering.hosted import hosted_readings
from ledger.costing.metering.question import Question, Reading
from ledger.costing.metering.storage import storage_readings
from ledger.costing.metering.tokens import token_readings
from ledger.reading.reader import EVERYTHING, Filters, Reader

LEVELS = (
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
_FINEST = ("request", "segment")
_MAPPED = ("entity", "project", "agent")

Sizes = Mapping[str, int] | None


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


def rate_book(reader: Reader, sizes: Sizes = None) -> RateBook:
    return RateBook(_acts(reader, RatesLoaded, sizes))


def owner_map(reader: Reader, sizes: Sizes = None) -> OwnerMap:
    return OwnerMap(_acts(reader, OwnersLoaded, sizes))


def providers(reader: Reader) -> set[str]:
    """The values of the level "engine" that are hosted providers."""
    return {boot.engine for boot in reader.boots if boot.origin == "provider"}


def spend(
    reader: Reader,
    filters: Filters,
    by: Sequence[str] = (),
    cuts: Iterable[int] = (),
    *,
    sizes: Sizes = None,
    requests: Sequence[str] | None = None,
) -> list[Spend]:
    """Grouped by model and the other `LEVELS` named. No group lies on both sides of a cut.

    `sizes` costs the ledger as it stood: events by their log's size, rates and cost centres by the admin
    log's. `requests` keeps only those named, which may then be split by "request" and "segment" too.
    """
    book = rate_book(reader, sizes)
    wanted = [level for level in (*LEVELS, *_FINEST) if level in (*by, "model")]
    owners = owner_map(reader, sizes) if "cost_centre" in by else OwnerMap()
    needed = dict.fromkeys([*wanted, *(_MAPPED if owners.owners else ())])
    needed.pop("cost_centre", None)
    instants = sorted({0, *(max(cut, 0) for cut in cuts), *book.changes(), *owners.changes()})
    question = Question(reader, filters, list(needed), instants, book, sizes, requests)
    groups: dict[tuple[Any, ...], list[Reading]] = defaultdict(list)
    for each in chain(token_readings(question), hosted_readings(question), storage_readings(question)):
        entity, project, agent = map(each.levels.get, _MAPPED)
        names = each.levels | {"cost_centre": owners.cost_centre(entity, project, agent, each.since)}
        groups[each.since, *(names[level] for level in wanted)].append(each)
    return [
        _spend(dict(zip(wanted, names, strict=True)), since, readings)
        for (since, *names), readings in groups.items()
    ]


def total(spends: Iterable[Spend]) -> Cost:
    whole = Cost()
    for each in spends:
        whole.add(each.cost)
    return whole


def cost(reader: Reader, within: Filters | Period = EVERYTHING) -> Cost:
    return total(spend(reader, within if isinstance(within, Filters) else Filters(within)))


def _acts(reader: Reader, kind: type[ActT], sizes: Sizes) -> list[ActT]:
    recorded = reader.ledger.acts(kind)
    return [each.act for each in recorded if sizes is None or each.entry < sizes.get(ADMIN_LOG, 0)]


def _spend(levels: dict[str, Any], since: int, readings: Sequence[Reading]) -> Spend:
    charges = tuple(charge for each in readings for charge in each.charges)
    saved, premium = Cost(), Cost()
    for each in readings:
        reads = above_input(each.charges, "cache_read", each.uncached)
        saved.add(Cost({code: EXACT.minus(amount) for code, amount in reads.items()}))
        premium.add(Cost(above_input(each.charges, "cache_write", each.uncached)))
    tokens = sum(charge.quantity for charge in charges if charge.meter != "storage")
    requests = sum(each.requests for each in readings)
    return Spend(levels, since, requests, tokens, cost_of(levels["model"], charges), charges, saved, premium)
