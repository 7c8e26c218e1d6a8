"""The finance services, called directly: who may use them, and what they refuse."""

from decimal import Decimal

import pytest

from cacheledger.core.errors import BadInput, Forbidden, NotFound
from cacheledger.core.money.budgets import Budget, BudgetsLoaded, BudgetTarget
from cacheledger.core.money.owners import CostCentreAssignment, OwnersLoaded
from cacheledger.core.money.rates import RatesLoaded
from cacheledger.core.times import parse_instant
from ledger.access import EVERYONE, Principal, Viewer
from ledger.ledger import Ledger
from ledger.services.alerts.actions import ping_destination, resend_failed_alerts
from ledger.services.closing.close import close_month
from ledger.services.closing.model import MonthClosed
from ledger.services.closing.options import CloseOptions
from ledger.services.sheets import SheetLoadResult, load_budgets, load_owners, load_rates
from tests.support.clock import FakeClock
from tests.support.events import POLICY
from tests.support.money import rate

ANA = Principal("ana", {"finance": EVERYONE})


def budgets(kill_switch=False, **levels):
    budget = Budget(target=BudgetTarget(**levels), amount=Decimal(5), unit="USD", kill_switch=kill_switch)
    return BudgetsLoaded((budget,), "budgets.csv")


def owners(*rows):
    return OwnersLoaded(tuple(CostCentreAssignment(entity=e, cost_centre=c) for e, c in rows), "owners.csv")


@pytest.mark.parametrize(
    "principal",
    [
        Principal("bo", dict.fromkeys(("compliance", "engineering", "operate"), EVERYONE)),
        Principal("bo", {"finance": Viewer(frozenset({"alpha"}))}),
    ],
    ids=["every other right", "finance for one entity"],
)
def test_each_service_needs_the_finance_right_over_all_entities(ledger, principal):
    before = ledger.sizes()
    for service, *arguments in [
        (load_rates, RatesLoaded((rate(input=1),), "rates.csv")),
        (load_owners, owners(("alpha", "4711"))),
        (load_budgets, budgets(entity="alpha")),
        (close_month, "2026-03", CloseOptions("UTC")),
        (resend_failed_alerts,),
        (ping_destination, "finance"),
    ]:
        with pytest.raises(Forbidden):
            service(ledger, principal, *arguments)
    assert ledger.sizes() == before


def test_a_load_is_recorded_once_with_its_author_and_warns_of_an_unknown_tier(ledger):
    sheet = RatesLoaded((rate(input=1, tier="batch 1h"), rate(input=1, tier="hots")), "rates.csv")
    warning = "No engine has the tier hots; check the spelling."
    assert load_rates(ledger, ANA, sheet) == SheetLoadResult(2, 2, (warning,))
    assert load_rates(ledger, ANA, sheet).changed == 0
    assert [each.author for each in ledger.admin_actions(RatesLoaded)] == ["ana"]


def test_rows_that_no_sheet_parser_saw_are_validated_too(ledger):
    ledger.apply_policy(POLICY, "policy", "test")
    before = ledger.sizes()
    for service, sheet, message in [
        (load_rates, RatesLoaded((rate(),), "rates.csv"), "no price"),
        (load_budgets, budgets(project="chat"), "entity is empty"),
        (load_budgets, budgets(kill_switch=True, cost_centre="4711"), "not by cost centre"),
        (load_owners, owners(("alpha", "1"), ("ALPHA", "2")), "different cost centres for alpha"),
    ]:
        with pytest.raises(BadInput, match=message):
            service(ledger, ANA, sheet)
    assert ledger.sizes() == before


def test_a_month_can_be_closed_from_the_instant_that_it_ends_on_the_ledgers_clock(home):
    end = parse_instant("2026-04-01")
    with Ledger(home, FakeClock(end - 1)) as ledger:
        with pytest.raises(BadInput, match="has not ended"):
            close_month(ledger, ANA, "2026-03", CloseOptions("UTC"))
        ledger.clock.set(end)
        close_month(ledger, ANA, "2026-03", CloseOptions("UTC"))
        assert [(each.author, each.at) for each in ledger.admin_actions(MonthClosed)] == [("ana", end)]


def test_a_ping_to_an_unknown_destination_is_not_found(ledger):
    with pytest.raises(NotFound, match="no destination 'finance'; it has: none"):
        ping_destination(ledger, ANA, "finance")
