from datetime import date
from decimal import Decimal

import pytest

from cacheledger.core.currencies import format_exact, round_money
from cacheledger.core.money.budgets import (
    Budget,
    BudgetsLoaded,
    BudgetTarget,
    budgets_in_force,
    current_budgets,
    period_bounds,
)
from cacheledger.core.money.pricing import Cost, MeteredTokens, price_usage
from cacheledger.core.money.rates import Rate, RateBook, RatesLoaded


def rate(model="m", currency="USD", effective=0, tier=None, **prices):
    prices = {meter: Decimal(price) for meter, price in prices.items()}
    return Rate(model=model, currency=currency, effective=effective, tier=tier, **prices)


def book(*rates):
    return RateBook(RatesLoaded((each,), "test") for each in rates)


def test_a_written_token_is_charged_once():
    rates = book(rate(input="3", cache_write="3.75", output="15"))
    usage = [MeteredTokens("input", 3), MeteredTokens("cache_write", 12_304), MeteredTokens("output", 550)]
    assert price_usage(rates, "m", 0, usage) == Cost({"USD": Decimal("0.054399")})


def test_tokens_with_no_price_are_unpriced_and_a_price_of_zero_is_free():
    rates = book(rate(effective=10, input="0"))
    usage = [MeteredTokens("input", 5), MeteredTokens("output", 7)]
    assert price_usage(rates, "M", 10, usage) == Cost({"USD": Decimal(0)}, {"M": 7})
    assert price_usage(rates, "m", 9, usage) == Cost({}, {"m": 12})
    assert price_usage(rates, "other", 10, usage).summary_fields()["cost"] is None


def test_a_charge_is_never_negative():
    assert price_usage(book(rate(input="1")), "m", 0, [MeteredTokens("input", -20)]) == Cost()


def test_a_tiers_price_takes_precedence_and_a_later_load_replaces_an_earlier_one():
    rates = book(rate(cache_read="9"), rate(tier="host", cache_read="2"), rate(cache_read="1"))
    assert [rates.price("m", "cache_read", 0, tier).amount for tier in ("host", "device", None)] == [2, 1, 1]


def test_currencies_are_never_added_and_large_sums_lose_no_digit():
    cost = Cost({"USD": Decimal("1" + "0" * 25)})
    cost.add(Cost({"USD": Decimal("1e-16"), "EUR": Decimal(2)}))
    fields = cost.summary_fields()
    assert (fields["cost"], fields["currency"]) == ("1" + "0" * 25 + "." + "0" * 15 + "1", "USD")
    assert fields["other_currencies"] == {"EUR": "2.00"}


def test_each_currency_has_its_own_minor_unit():
    assert [str(round_money(Decimal("2.5045"), code)) for code in ("JPY", "USD", "KWD")] == [
        "3",
        "2.50",
        "2.505",
    ]
    assert format_exact(Decimal("0.000000120"), "USD") == "0.00000012"


@pytest.mark.parametrize(
    ("period", "first", "following"),
    [
        ("day", "2026-12-31", "2027-01-01"),
        ("week", "2026-12-28", "2027-01-04"),
        ("month", "2026-12-01", "2027-01-01"),
        ("quarter", "2026-10-01", "2027-01-01"),
        ("year", "2026-01-01", "2027-01-01"),
    ],
)
def test_periods_follow_the_calendar(period, first, following):
    assert tuple(map(str, period_bounds(date(2026, 12, 31), period))) == (first, following)


def test_a_budget_for_one_month_is_followed_by_the_open_ended_budget():
    def budget(amount, **more):
        return Budget(target=BudgetTarget(entity="a"), amount=Decimal(amount), unit="USD", **more)

    march = budget(30, valid_from=date(2026, 3, 15), valid_until=date(2026, 3, 31))
    budgets = current_budgets([BudgetsLoaded((budget(5), march), "one"), BudgetsLoaded((budget(10),), "two")])
    amounts = [
        [each.amount for each in budgets_in_force(budgets, date(2026, month, 1))] for month in (2, 3, 4)
    ]
    assert amounts == [[10], [30], [10]]
