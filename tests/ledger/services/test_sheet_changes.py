"""A change to a budget, rate or cost centre has a date, a before and an after."""

from decimal import Decimal

import pytest

from cacheledger.core.events import EngineStop
from cacheledger.core.money.budgets import BudgetsLoaded
from cacheledger.core.times import parse_instant
from ingest.importers.sheets.budgets import read_budgets
from ingest.importers.sheets.owners import read_owners
from ingest.importers.sheets.rates import read_rates
from ledger.access import Principal, Viewer, administrator
from ledger.ledger import Ledger
from ledger.reports.catalogue.runner import run_report
from ledger.services.alerts.evaluator import AlertEvaluator
from ledger.services.alerts.model import ThresholdReached
from ledger.services.closing.close import close_month
from ledger.services.closing.options import CloseOptions
from ledger.services.sheets import load_budgets, load_owners, load_rates
from tests.support.clock import FakeClock
from tests.support.events import POLICY, hit, send, start
from tests.support.pages import open_page

NOVEMBER, DECEMBER, NOW = map(parse_instant, ("2026-11-10", "2026-12-10", "2026-12-15"))
ANA = administrator("ana")
ALPHA = Principal("al", {"finance": Viewer(frozenset({"alpha"}))})
LOADERS = {
    "budgets": (read_budgets, load_budgets),
    "rates": (read_rates, load_rates),
    "owners": (read_owners, load_owners),
}


def load(ledger, kind, *lines, author="ana", name="sheet.csv"):
    (path := ledger.home.folder.parent / name).write_text("\n".join(lines))
    read, service = LOADERS[kind]
    return service(ledger, administrator(author), read(path))


def chat(request, at, dollars, entity="alpha", **more):
    return hit(request, entity, prompt=dollars * 1_000_000, at=at, project="chat", **more)


@pytest.fixture
def ledger(home):
    """Alpha spent 25 USD in November and 5 in December, and Beta 17 in November."""
    with Ledger(home, FakeClock(NOW)) as opened:
        opened.apply_policy(POLICY, "policy", "ana")
        load(opened, "rates", "model,currency,input,output", "m,USD,1,4")
        hits = chat("r1", NOVEMBER, 25), chat("r2", NOVEMBER, 17, "beta"), chat("r3", DECEMBER, 5)
        send(opened, [start(NOVEMBER), *hits, EngineStop(NOW)])
        yield opened


def close_november(ledger):
    close_month(ledger, ANA, "2026-11", CloseOptions("UTC"))


def rows(ledger, report, *keys, principal=ANA, **arguments):
    table = run_report(ledger, principal, report, **arguments).tables[0]
    return [tuple(row[key] for key in keys) for row in table.rows]


def status(ledger, month="2026-11", **arguments):
    return rows(ledger, "budget-status", "name", "budget", "spent", "state", month=month, **arguments)


def card(ledger, principal=ANA, **arguments):
    report = run_report(ledger, principal, "budgets-status", month="2026-11", **arguments)
    return report.value("answer"), report.notes


def test_a_closed_month_keeps_its_budget_and_its_breach_whatever_is_loaded_later(ledger):
    load(ledger, "owners", "entity,cost centre", "alpha,4000")
    load(ledger, "budgets", "cost centre,amount,currency", "4000,20,USD")
    close_november(ledger)
    closed = [("cost centre 4000", 20, 25, "over"), ("Beta / chat", None, 17, "no_budget")]
    raised = load(ledger, "budgets", "entity,cost centre,amount,currency", ",4000,40,USD", "beta,,1,USD")
    assert raised.warnings == ("The closed months, up to 2026-11, keep the budgets that they had.",)
    assert status(ledger) == closed
    assert status(ledger, "2026-12")[0] == ("cost centre 4000", 40, 5, "within")
    load(ledger, "rates", "model,currency,input", "m,USD,0.10")
    load(ledger, "owners", "entity,cost centre", "alpha,5000")
    assert status(ledger) == closed
    assert status(ledger, principal=ALPHA) == closed[:1]
    send(ledger, [start(NOVEMBER), chat("late", NOVEMBER, 2)], boot="b" * 16)
    assert status(ledger)[0] == ("cost centre 4000", 20, 27, "over")


def test_a_closed_month_counts_a_quarters_budget_only_to_its_own_end(ledger):
    load(ledger, "budgets", "entity,amount,currency,period", "alpha,28,USD,quarter")
    close_november(ledger)
    load(ledger, "budgets", "entity,amount,currency,period", "alpha,90,USD,quarter")
    keys = "budget", "spent", "state", "counted_until"
    assert rows(ledger, "budget-status", *keys, month="2026-11")[0] == (28, 25, "near", "2026-11-30")
    assert rows(ledger, "budget-status", *keys, month="2026-12")[0] == (90, 30, "within", "2026-12-31")


def test_a_late_request_alerts_against_the_budget_that_its_closed_month_had(ledger):
    load(ledger, "budgets", "entity,amount,currency,thresholds", "alpha,26,USD,100")
    close_november(ledger)
    load(ledger, "budgets", "entity,amount,currency", "alpha,10,USD")
    send(ledger, [start(NOVEMBER), chat("late", NOVEMBER, 2)], boot="b" * 16)
    AlertEvaluator(ledger).step()
    fired = [each.act for each in ledger.admin_actions(ThresholdReached)]
    assert [(str(each.first_day), each.amount, each.spent) for each in fired] == [("2026-11-01", 26, 27)]


@pytest.mark.parametrize("starts", ["", "2026-12-01"])
def test_a_budgets_column_left_out_changes_nothing_and_an_empty_cell_resets_it(ledger, starts):
    header = "entity,amount,currency,from,time zone,thresholds,kill switch,until"
    keys = "amount", "time_zone", "thresholds", "kill_switch", "until"
    load(ledger, "budgets", header, "alpha,20,USD,,Asia/Dubai,50 90,yes,2027-06-30")
    raised = "entity,amount,currency,from", f"Alpha,40,USD,{starts}"
    assert [load(ledger, "budgets", *raised).changed for _ in range(2)] == [1, 0]
    assert rows(ledger, "budget-list", *keys)[-1] == (40, "Asia/Dubai", "50% 90%", True, "2027-06-30")
    load(ledger, "budgets", header, f"alpha,40,USD,{starts},,,,")
    assert rows(ledger, "budget-list", *keys)[-1] == (40, "UTC", "80% 100%", False, None)


def test_a_budget_that_has_ended_stays_ended_with_a_warning_and_its_successor_does_not_end(ledger):
    load(ledger, "budgets", "entity,amount,currency,until", "alpha,20,USD,2026-10")
    [warning] = load(ledger, "budgets", "entity,amount,currency", "alpha,40,USD").warnings
    assert warning.startswith("The budget for Alpha has no effect now, because it ends on 2026-10-31.")
    assert load(ledger, "budgets", "entity,amount,currency,from", "alpha,50,USD,2026-12").warnings == ()
    assert status(ledger, "2026-12") == [("Alpha", 50, 5, "within")]


def test_a_price_left_out_stays_unless_the_currency_changes(ledger):
    load(ledger, "rates", "model,from,currency,input", "m,2026-12-01,USD,2", "m,2027-01-01,EUR,3")
    load(ledger, "rates", "model,currency,input,output", "m,USD,1,")
    assert rows(ledger, "rate-list", "input", "output") == [("1.00", None), ("2.00", "4.00"), ("3.00", None)]
    assert rows(ledger, "rate-history", "before", "after")[:3] == [
        ("output 4.00 USD", "no output price"),
        ("input 1.00 USD", "input 2.00 USD"),
        ("input 2.00 USD, output 4.00 USD", "input 3.00 EUR, no output price"),
    ]


@pytest.mark.parametrize(
    ("kind", "header", "row", "named"),
    [
        ("budgets", "entity,currency,amount", "alpha,USD", "budget for Alpha"),
        ("rates", "model,currency,input", "m,USD", "rate for m"),
        ("owners", "entity,cost centre", "alpha", "cost centre for alpha"),
    ],
)
def test_an_undated_row_loaded_over_a_dated_one_warns_that_it_has_no_effect(ledger, kind, header, row, named):
    load(ledger, kind, f"{header},from", f"{row},20,2026-12-01", f"{row},30,2027-02-01")
    assert load(ledger, kind, header, f"{row},40").warnings == (
        f"The {named} has no effect now, because the one from 2026-12-01 applies. Give it a later 'from'.",
    )
    assert load(ledger, kind, f"{header},from", f"{row},41,", f"{row},20,2026-12-01").warnings == ()
    assert load(ledger, kind, f"{header},from", f"{row},42,2026-12-02").warnings == ()


def test_a_rate_that_only_resembles_a_model_in_the_traffic_gets_a_warning(ledger):
    dated = "claude-haiku-4-5-20251001"
    send(ledger, [start(NOW), chat("r4", NOW, 1, model=dated)], boot="b" * 16)
    assert load(ledger, "rates", "model,currency,input", "claude-haiku-4-5,USD,1", "new,USD,1").warnings == (
        f"The rate for claude-haiku-4-5 does not price the traffic of {dated}; add a row with that name.",
    )
    assert load(ledger, "rates", "model,currency,input", f"{dated.upper()},USD,1").warnings == ()


def test_each_change_is_listed_from_what_to_what_and_by_whom(ledger):
    load(ledger, "budgets", "entity,amount,currency,zone", "alpha,20,USD,Asia/Dubai", "beta,9,USD,")
    raised = "entity,amount,currency", "alpha,40,USD", "beta,9,USD"
    load(ledger, "budgets", *raised, author="bo", name="raise.csv")
    load(ledger, "rates", "model,from,currency,input", "m,2026-12-01,USD,2", author="cy")
    load(ledger, "owners", "entity,cost centre", "alpha,4000", "beta,9000")
    load(ledger, "owners", "entity,project,cost centre", "alpha,chat,4711", author="di")
    keys = "author", "name", "before", "after"
    assert rows(ledger, "budget-history", *keys, "source") == [
        ("bo", "Alpha", "20.00 USD", "40.00 USD", "raise.csv"),
        ("ana", "Alpha", None, "20.00 USD, time zone Asia/Dubai", "sheet.csv"),
        ("ana", "Beta", None, "9.00 USD", "sheet.csv"),
    ]
    assert rows(ledger, "budget-history", "name", "source", principal=ALPHA) == [("Alpha", None)] * 2
    assert rows(ledger, "owner-history", "after", principal=ALPHA) == [("4711",), ("4000",)]
    words = [each for (each,) in rows(ledger, "audit", "words", log="admin")]
    assert "bo loaded budgets from raise.csv. Alpha: from 20.00 USD to 40.00 USD." in words
    assert "di loaded cost centres from sheet.csv. Alpha / chat: from 4000 to 4711." in words
    entry = ledger.admin_actions(BudgetsLoaded)[-1].entry
    assert rows(ledger, "audit", "words", log="admin", entry=entry)[0][0].endswith("to 40.00 USD.")

    newest = [
        open_page(ledger, path).rows("Changes to")[0] for path in ("budgets?show=edit", "rates", "owners")
    ]
    assert [(row["By"], row["For"], row["Before"], row["After"]) for row in newest] == [
        ("bo", "Alpha", "20.00 USD", "40.00 USD"),
        ("cy", "m", "input 1.00 USD", "input 2.00 USD"),
        ("di", "Alpha / chat", "4000", "4711"),
    ]


def test_an_entitys_verdict_includes_its_cost_centres_budget(ledger):
    load(ledger, "owners", "entity,cost centre", "alpha,4000", "beta,4000", "gamma,9000")
    budgets = "alpha,,100,USD", ",4000,10,USD", ",9000,1,USD"
    load(ledger, "budgets", "entity,cost centre,amount,currency", *budgets)
    assert card(ledger, entities=["alpha"]) == (
        "1 of 2 over budget",
        ["cost centre 4000: 420%", "Alpha: 25%"],
    )
    assert card(ledger, ALPHA) == ("1 of 2 over budget", ["cost centre 4000: at least 250%", "Alpha: 25%"])
    page = open_page(ledger, "?entity=alpha&period=days&from=2026-11-03&until=2026-11-20")
    assert "cost centre 4000: 420%" in page.text
    page.follow("Budgets for November 2026")
    [link] = page.links(page.row("Budgets for November", "cost centre 4000"), "spend")
    assert link.text == "42.00"
    assert "entity=" not in link.href


def test_a_limited_viewer_learns_nothing_of_others_spend_from_a_shared_cost_centre(ledger):
    load(ledger, "owners", "entity,cost centre", "alpha,4000", "beta,4000")
    load(ledger, "budgets", "cost centre,amount,currency", "4000,50,USD")

    def seen():
        report = run_report(ledger, ALPHA, "budget-status", month="2026-11")
        return report.figures, report.tables, report.notes, card(ledger, ALPHA)

    before = seen()
    send(ledger, [start(NOVEMBER), chat("r4", NOVEMBER, 900, "beta"), EngineStop(NOW)], boot="b" * 16)
    assert seen() == before
    assert before[-1] == ("Not fully measured", ["cost centre 4000: at least 50%"])
    assert status(ledger, principal=ALPHA) == [("cost centre 4000", 50, 25, "shared")]
    assert open_page(ledger, "budgets?month=2026-11", ALPHA).rows("Budgets for")[0]["Spent"] == "25.00"
    load(ledger, "owners", "entity,cost centre,from", "beta,9000,2026-12-01")
    assert status(ledger, "2026-12", principal=ALPHA) == [("cost centre 4000", 50, 5, "within")]


def test_a_budget_of_every_entity_concerns_those_that_spend_against_it(ledger):
    load(ledger, "budgets", "model,amount,currency", "m,30,USD", "other,30,USD")
    assert card(ledger, entities=["alpha"]) == ("1 of 1 over budget", ["model m: 140%"])
    assert card(ledger, ALPHA)[0] == "No budget is set"


def test_a_project_under_an_entitys_or_a_cost_centres_budget_is_not_without_one(ledger):
    load(ledger, "owners", "entity,cost centre,from", "beta,Ops,2026-11-05", "beta,9000,2026-11-20")
    load(ledger, "budgets", "entity,cost centre,amount,currency", "alpha,,100,USD", ",OPS,100,USD")
    covered = [("Alpha", 100, 25, "within"), ("cost centre OPS", 100, 17, "within")]
    assert status(ledger) == covered
    send(ledger, [start(NOVEMBER), chat("r4", parse_instant("2026-11-25"), 3, "beta")], boot="b" * 16)
    assert status(ledger) == [*covered, ("Beta / chat", None, Decimal(3), "no_budget")]
