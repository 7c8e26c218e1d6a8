"""Adds up predicted hits by project, prices them, and measures what a change wins back."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import NamedTuple

from cacheledger.core.currencies import round_money
from cacheledger.core.money.pricing import Cost
from cacheledger.core.money.rates import RateBook
from ledger.reports.engineering.readiness.changes import ChangeCode, ProposedChange
from ledger.reports.engineering.readiness.prediction import EnforcementModel, PredictedHit
from ledger.reports.engineering.what_if.recorded_requests import RecordedRequest
from ledger.reports.engineering.what_if.scenarios import ScenarioTotals

ProjectKey = tuple[str | None, str | None]
"""An entity and a project."""


class ChangeGain(NamedTuple):
    """What one change wins for some of the requests, compared with enforcing today's policy."""

    change: ChangeCode
    advice: str
    unrefused_requests: int
    won_tokens: int
    saving: Decimal | None
    currency: str | None

    @property
    def rank(self) -> tuple[int, int]:
        """A request that is served again matters more than any number of tokens."""
        return self.unrefused_requests, self.won_tokens


class ChangeGains(NamedTuple):
    total: ChangeGain
    by_project: dict[ProjectKey, ChangeGain]
    """Only the projects whose own requests it changes, and that gain from it."""


def group_by_project(model: EnforcementModel, indexes: Iterable[int]) -> dict[ProjectKey, list[int]]:
    groups = defaultdict(list)
    for index in indexes:
        identity = model.requests[index].identity
        groups[identity.entity, identity.project].append(index)
    return groups


def price_hits(
    book: RateBook, requests: Sequence[RecordedRequest], hits: Sequence[PredictedHit], indexes: Iterable[int]
) -> Cost:
    """A refused request is priced as uncached, so that a refusal never looks like a saving."""
    totals = ScenarioTotals(book)
    for index in indexes:
        request, hit = requests[index], hits[index]
        totals.add(
            request.model, request.at, request.prompt_tokens, hit.cached, hit.written, request.output_tokens
        )
    return totals.cost()


def only_currency(*costs: Cost) -> str | None:
    """Returns the currency if there is exactly one, since amounts in several cannot be added or compared."""
    currencies = {code for cost in costs for code in cost.amounts}
    return currencies.pop() if len(currencies) == 1 else None


def amount_in(currency: str | None, cost: Cost, less: Cost | None = None) -> Decimal | None:
    """An amount that would round to zero keeps its digits, or it would look free."""
    if currency is None:
        return None
    amount = cost.amounts.get(currency, Decimal(0)) - (less.amounts.get(currency, 0) if less else 0)
    return round_money(amount, currency) or amount.normalize()


def measure_change(model: EnforcementModel, book: RateBook, change: ProposedChange) -> ChangeGains:
    before, after = model.hits, model.simulate(change.plans)

    def gain(indexes: Sequence[int]) -> ChangeGain:
        costs = [price_hits(book, model.requests, hits, indexes) for hits in (before, after)]
        currency = only_currency(*costs)
        return ChangeGain(
            change.code,
            change.advice(index for index in indexes if index in change.plans),
            sum(before[index].refused - after[index].refused for index in indexes),
            sum(after[index].cached - before[index].cached for index in indexes),
            amount_in(currency, *costs),
            currency,
        )

    # A change that stores more also takes room from requests that it leaves alone.
    differing = [index for index, hit in enumerate(after) if hit != before[index] or index in change.plans]
    by_project = {
        project: gain(indexes)
        for project, indexes in group_by_project(model, differing).items()
        if any(index in change.plans for index in indexes)
    }
    return ChangeGains(gain(differing), {key: each for key, each in by_project.items() if each.rank > (0, 0)})
