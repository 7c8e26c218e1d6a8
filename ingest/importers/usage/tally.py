"""Sums the hits that an import adds, to say what they cost, who pays, and what deserves a warning."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from decimal import localcontext
from functools import partial
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from cacheledger.core.currencies import EXACT, format_exact
from cacheledger.core.money.bills import near_miss_warnings
from cacheledger.core.money.budgets import names_missing_from_policy
from cacheledger.core.money.pricing import Cost, cost_of
from cacheledger.core.money.rates import BillingMeter, RateBook, RatesLoaded
from cacheledger.core.policy.model import Policy
from cacheledger.core.times import Period, format_instant
from ingest.importers.usage.hits import StagedHit
from ingest.importers.usage.overlap import Overlap
from ingest.importers.usage.results import OwnerCost, UsageImportResult, count_name
from ingest.importers.usage.sums import add_hits
from ledger.analytics.costing.metering.hosted import hosted_charges
from ledger.ledger import Ledger
from ledger.services.closing.model import MonthClosed

_TOKEN_METERS: tuple[BillingMeter, ...] = ("input", "cache_write", "cache_read", "output")


class _Group(NamedTuple):
    entity: str | None
    project: str | None
    model: str
    tier: str | None
    since: int
    """The last time before its hits at which a rate changed, the books began, or the closed months ended."""
    is_listed: bool


class ImportTally:
    def __init__(self, ledger: Ledger, result: UsageImportResult) -> None:
        self._result, self._books_from, self._closed_until = result, 0, 0
        self._book = RateBook(each.act for each in ledger.admin_actions(RatesLoaded))
        for close in ledger.admin_actions(MonthClosed)[-1:]:
            self._books_from = close.act.books_from
            self._closed_until = Period.month(close.act.month, ZoneInfo(close.act.zone)).end
        self._cuts = sorted({0, self._books_from, self._closed_until, *self._book.change_times()})
        self._sums: dict[_Group, dict[str, Any]] = defaultdict(partial(defaultdict, int))

    def add(self, hits: Sequence[StagedHit]) -> None:
        result, cuts, groups = self._result, self._cuts, defaultdict(list)
        for each in hits:
            since = cuts[bisect_right(cuts, each.at) - 1]
            groups[each.entity, each.project, each.model, each.tier, since, bool(each.price)].append(each)
            if each.unowned:
                count_name(result.accounts_without_owner, each.unowned)
        result.undated += sum([not each.dated for each in hits])
        result.aggregates += sum([each.aggregate is not None for each in hits])
        with localcontext(EXACT):
            for key, of_group in groups.items():
                add_hits(self._sums[_Group(*key)], of_group)

    def finish(self, policy: Policy, overlap: Overlap) -> None:
        """Writes the sums and their warnings into the result."""
        result, total = self._result, Cost()
        costs, records = defaultdict[tuple[str | None, str | None], Cost](Cost), Counter[object]()
        for group, sums in self._sums.items():
            cost, count = self._cost(group, sums), sums["records"]
            total.add(cost)
            costs[group.entity, group.project].add(cost)
            records[group.entity, group.project] += count
            result.without_owner += count * (group.entity is None)
            result.before_books += count * (group.since < self._books_from)
            result.in_closed_months += count * (self._books_from <= group.since < self._closed_until)
            if not group.is_listed:
                result.without_list_price[group.model] += count
        result.warnings += overlap.warnings
        closed = 0
        for before, after in overlap.changes:
            since = self._cuts[bisect_right(self._cuts, after["at_ms"]) - 1]
            owner = after["entity"], after["project"]
            group = _Group(*owner, after["model"], after["service_tier"], since, bool(after["list_currency"]))
            change = _difference(self._cost(group, after), self._cost(group, before))
            total.add(change)
            costs[owner].add(change)
            closed += any(change.amounts.values()) and self._books_from <= since < self._closed_until
        if closed:
            result.warnings.append(
                f"Totals in a closed month that change, and so get corrections: {closed:,}."
            )
        result.cost, result.not_in_policy = _amounts(total), names_missing_from_policy(policy, costs)
        result.owners = [
            OwnerCost(*owner, records[owner], _amounts(costs[owner]), costs[owner].unpriced_tokens)
            for owner in sorted(costs, key=lambda owner: (not owner[0], owner[0] or "", owner[1] or ""))
        ]
        result.warnings += self._warnings()

    def _cost(self, group: _Group, sums: dict[str, Any]) -> Cost:
        currency = "USD" if group.is_listed else None
        row = sums | {"model": group.model, "service_tier": group.tier, "since": group.since}
        row["list_currency"] = currency
        cost = cost_of(
            group.model, (each for meter in _TOKEN_METERS for each in hosted_charges(self._book, row, meter))
        )
        cost.add(Cost({"USD": sums["list_other"]} if sums["list_other"] else {}))
        return cost

    def _warnings(self) -> Iterator[str]:
        if count := self._result.before_books:
            start = format_instant(self._books_from)
            yield f"Records from before the books begin ({start}), which no statement will bill: {count:,}."
        if count := self._result.in_closed_months:
            yield f"Records in a closed month, which the next statement bills as corrections: {count:,}."
        imported = {group.model.casefold() for group in self._sums}
        with_rate = {rate.model.casefold() for rate in self._book.rates}
        yield from near_miss_warnings(sorted(with_rate - imported), sorted(imported - with_rate))


def _difference(after: Cost, before: Cost) -> Cost:
    amounts = {code: EXACT.minus(amount) for code, amount in before.amounts.items()}
    after.add(Cost(amounts, {model: -tokens for model, tokens in before.unpriced.items()}))
    return after


def _amounts(cost: Cost) -> dict[str, str]:
    return {code: format_exact(amount, code) for code, amount in sorted(cost.amounts.items())}
