"""An officer works a case, scopes an incident and tries a draft, in a real browser."""

import pytest
from playwright.sync_api import expect

from cacheledger.core.keys import pseudonym
from cacheledger.home import Home
from ledger.ledger import Ledger
from ledger.services.privacy.actions import PersonLookedUp
from tests.support.dashboard import (
    DashboardServer,
    catch_up,
    choose,
    figure,
    fill,
    follow,
    press,
    rows,
    table,
    tick,
)
from tests.support.events import POLICY, exposure, labels, send, start


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with Ledger(Home(tmp_path_factory.mktemp("cases") / "home")) as ledger:
        ledger.apply_policy(POLICY, "p", "ana")
        layla = pseudonym(ledger.home.keys("pseudonym")[-1], "person", "alpha", "layla")
        send(ledger, [start(), exposure(consumer="beta", of=labels(person=layla))])
        with DashboardServer(ledger.home) as dashboard:
            yield ledger, dashboard


def test_a_case_is_resolved_with_a_note_that_stays_text(served, page):
    served[1].open(page, "cases")
    follow(page, table(page, "Cases").get_by_role("link"))
    tick(page, "Resolve")
    press(page, "Record")
    expect(page.get_by_text("say why in a note")).to_be_visible()
    fill(page, "Note", "<b>mended</b> *now*")
    press(page, "Record")
    expect(figure(page, "status")).to_have_text("Resolved")
    expect(table(page, "Acts")).to_contain_text("<b>mended</b> *now*")


def test_a_person_is_looked_up_once_and_never_enters_the_url(served, page):
    ledger, dashboard = served
    dashboard.open(page, "incident")
    tick(page, "Person")
    fill(page, "Person id", "layla")
    choose(page, "Whose", "Alpha")
    press(page, "Find")
    expect(table(page, "Who was served it")).to_contain_text("Beta")
    send(ledger, [exposure("r3", "beta", "r9")])
    catch_up(page)
    expect(page.get_by_text(f"{sum(ledger.sizes().values())} entries")).to_be_visible()
    assert len(ledger.admin_actions(PersonLookedUp)) == 1
    assert "layla" not in page.url


def test_a_draft_shows_what_it_gains_and_a_broken_one_says_why(served, page):
    served[1].open(page, "policy")
    assert [(row["Status"], row["Author"]) for row in rows(page, "Versions")] == [("In force", "ana")]
    fill(page, "Draft, in TOML", "effective = ")
    press(page, "Judge the period")
    expect(page.get_by_text("The draft:")).to_be_visible()
    fill(page, "Draft, in TOML", POLICY.replace('{ jurisdiction = "ae" }', '{ jurisdiction = "de" }'))
    press(page, "Judge the period")
    expect(table(page, "Findings gained and lost")).to_contain_text("Served in the wrong place")
    expect(table(page, "What the draft changes")).to_contain_text("The engine dubai runs in Germany.")
    expect(figure(page, "lost")).to_have_text("0")
