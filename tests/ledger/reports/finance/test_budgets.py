import random
from decimal import Decimal
from fractions import Fraction

import pytest

from cacheledger.core.money.budgets import Budget, BudgetsLoaded, BudgetTarget
from cacheledger.core.money.pricing import Cost
from cacheledger.core.money.rates import Rate, RatesLoaded
from cacheledger.core.times import DAY_MS, parse_instant
from ledger.access import EVERYONE, Viewer
from ledger.analytics.costing.cost import compute_cost
from ledger.analytics.reader import LedgerReader
from ledger.reports.finance.budgets import budgets_report
from tests.support.events import POLICY, T0, hit, send, start

MILLION = 1_000_000


def rate(model="m", currency="USD", effective=0, tier=None, **prices):
    prices = {meter: Decimal(price) for meter, price in prices.items()}
    return Rate(model=model, currency=currency, effective=effective, tier=tier, **prices)


def budget(amount, unit="USD", zone="UTC", period="month", **levels):
    target = BudgetTarget(**(levels or {"entity": "alpha", "project": "chat"}))
    return Budget(target=target, amount=Decimal(amount), unit=unit, zone=zone, period=period)


def chat(at=T0, prompt=MILLION, **more):
    at = parse_instant(at) if isinstance(at, str) else at
    return hit(**{"project": "chat", **more}, prompt=prompt, at=at)


def fill(ledger, hits, limits=(), rates=None):
    ledger.apply_policy(POLICY, "policy", "test")
    ledger.record(RatesLoaded(tuple(rates or [rate(input=1, cache_read="0.1", output=4)]), "rates"), "test")
    ledger.record(BudgetsLoaded(tuple(limits), "budgets"), "test")
    send(ledger, [start(), *hits])


def report(ledger, month="2026-03", entities=None):
    with LedgerReader(ledger, Viewer(entities)) as reader:
        return budgets_report(reader, month=month)


def lines(ledger, *keys, **options):
    return [tuple(row[key] for key in keys) for row in report(ledger, **options).table("budgets").rows]


def cost_of(ledger):
    with LedgerReader(ledger, EVERYONE) as reader:
        return compute_cost(reader)


def test_a_tokyo_budget_counts_the_last_utc_afternoon_of_july_in_august(ledger):
    hits = [chat("2026-07-31T14:59:59.999Z"), chat("2026-07-31T15:00:00Z", 2 * MILLION)]
    fill(ledger, hits, [budget(10, zone="Asia/Tokyo")])
    assert [lines(ledger, "spent", month=month) for month in ("2026-07", "2026-08")] == [[(1,)], [(2,)]]
    assert report(ledger, month=None).value("month") == "2026-08"


def test_january_in_budapest_starts_an_hour_before_utc_and_has_31_days(ledger):
    instants = ["2024-12-31T22:59:59.999Z", "2024-12-31T23:00Z", "2025-01-31T22:59Z", "2025-01-31T23:00Z"]
    hits = [chat(at, 2**n * MILLION) for n, at in enumerate(instants)]
    fill(ledger, hits, [budget(10, zone="Europe/Budapest")])
    days = report(ledger, "2025-01").table("burn_down").rows
    assert [day["spent"] for day in days] == [2, *[0] * 29, 4]
    assert days[-1]["remaining"] == 4


def test_the_days_add_up_to_the_month_to_the_minor_unit(ledger):
    fill(ledger, [chat(T0 + day * DAY_MS, 4000) for day in range(20)], [budget(1)])
    assert sum(day["spent"] for day in report(ledger).table("burn_down").rows) == Decimal("0.08")
    assert lines(ledger, "spent", "remaining") == [(Decimal("0.08"), Decimal("0.92"))]


@pytest.mark.parametrize(
    ("amount", "state"), [("0", "over"), ("7.99", "over"), ("8", "near"), ("10", "near"), ("10.01", "within")]
)
def test_a_budget_is_over_only_above_its_amount_and_near_from_its_threshold(ledger, amount, state):
    fill(ledger, [chat(prompt=8 * MILLION)], [budget(amount)])
    assert lines(ledger, "state") == [(state,)]


def test_traffic_with_no_owner_or_no_budget_gets_its_own_line(ledger):
    hits = [chat(), chat(entity=None, project=None), chat(entity="beta"), chat(project=None)]
    fill(ledger, hits, [budget(10)])
    assert lines(ledger, "name", "spent", "state") == [
        ("Alpha / chat", 1, "within"),
        ("Alpha / no project", 1, "no_budget"),
        ("Beta / chat", 1, "no_budget"),
        ("No owner", 1, "no_budget"),
    ]


def test_an_unknown_model_is_unpriced_and_never_within_budget(ledger):
    fill(ledger, [chat(model="new", output_tokens=5)], [budget(10)])
    assert lines(ledger, "spent", "unpriced_tokens", "state") == [(None, MILLION + 5, "partly_priced")]


def test_spend_in_another_currency_is_shown_beside_the_budget(ledger):
    fill(ledger, [chat(), chat(model="e")], [budget(10)], [rate(input=1), rate("e", "EUR", input=50)])
    assert lines(ledger, "spent", "other_currencies", "state") == [(1, "50.00 EUR", "partly_priced")]


def test_budgets_apply_independently_at_any_level_and_period(ledger):
    limits = [
        budget(10 * MILLION, "tokens", entity="alpha"),
        budget(100, period="quarter", model="M"),
    ]
    fill(ledger, [chat(output_tokens=MILLION), chat("2026-01-05", entity="beta")], limits)
    assert lines(ledger, "name", "spent", "state")[:2] == [
        ("Alpha", 2 * MILLION, "within"),
        ("model M", 6, "within"),
    ]


def test_a_viewer_of_one_entity_sees_no_budget_or_spend_of_another(ledger):
    limits = [budget(10), budget(20, entity="beta", project="chat"), budget(30, model="m")]
    fill(ledger, [chat(), chat(entity="beta"), chat(entity=None, project=None)], limits)
    assert lines(ledger, "name", "budget", entities=frozenset({"beta"})) == [("Beta / chat", 20)]


def test_cached_above_prompt_makes_no_negative_charge_and_unknown_earns_no_discount(ledger):
    fill(ledger, [chat(cached=3 * MILLION, cached_host=5 * MILLION), chat(cached=None)])
    assert cost_of(ledger) == Cost({"USD": Decimal("1.1")})


def test_cost_equals_each_request_priced_alone_at_the_rate_of_its_instant(ledger):
    chance, change = random.Random(5), T0 + 7
    rates = [
        rate(input="0.37", cache_read="0.011", output="1.9"),
        rate(effective=change, input="0.41", cache_read="0.013", output="2.3"),
        rate(tier="host", cache_read="0.07"),
    ]
    hits, expected = [], Fraction(0)
    for _ in range(300):
        host, cached, prompt = sorted(chance.randrange(10**9) for _ in range(3))
        at, output = change + chance.randrange(-2, 2), chance.randrange(1000)
        hits.append(chat(at, prompt, cached=cached, cached_host=host, output_tokens=output))
        held = rates[at >= change]
        parts = [(prompt - cached, held.input), (cached - host, held.cache_read), (output, held.output)]
        expected += sum(tokens * Fraction(price) for tokens, price in [*parts, (host, "0.07")]) / MILLION
    fill(ledger, hits, rates=rates)
    assert Fraction(cost_of(ledger).amounts["USD"]) == expected
