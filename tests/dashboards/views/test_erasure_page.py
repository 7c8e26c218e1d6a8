"""An officer takes an extract, meets a hold and erases a person, in a real browser."""

import json

from playwright.sync_api import expect

from cacheledger.core.events import PrivateFields
from cacheledger.core.keys import pseudonym
from ledger.services.privacy.actions import PersonLookedUp
from tests.support.controls import FakeReplica, active_controls
from tests.support.dashboard import (
    DashboardServer,
    catch_up,
    choose,
    download,
    figure,
    fill,
    press,
    table,
    tick,
)
from tests.support.events import POLICY, hit, send


def saved(page):
    return json.loads(download(page, "Download JSON"))


def name_anna(page, action, reason=None):
    tick(page, action)
    if reason:
        fill(page, "Reason", reason)
    choose(page, "Their entity", "Alpha")
    fill(page, "Person id", "anna-7")


def test_a_person_is_extracted_held_and_erased_and_never_enters_the_url(ledger, home, page):
    ledger.apply_policy(POLICY, "p", "ana")
    engine = FakeReplica(ledger)
    anna = pseudonym(home.key("pseudonym"), "person", "alpha", "anna-7")
    send(ledger, [hit(person=anna, private=PrivateFields("<b>hers</b>")), hit("r2", cached=64)])
    ledger.sign()
    urls = []
    page.on("framenavigated", lambda frame: urls.append(frame.url))
    with DashboardServer(home) as dashboard:
        dashboard.open(page, "provenance?seed=3")
        expect(figure(page, "not_reconstructed")).to_have_text("1")
        expect(table(page, "Why not")).to_contain_text("do not add up")
        assert saved(page)["seed"] == 3

        dashboard.open(page, "erasure")
        name_anna(page, "Extract")
        press(page, "Make the extract")
        expect(table(page, "Their requests")).to_contain_text("<b>hers</b>")

        name_anna(page, "Place a hold", "*lawsuit*")
        press(page, "Place it")
        expect(table(page, "Legal holds")).to_contain_text("*lawsuit*")
        name_anna(page, "Erase", "she asked")
        press(page, "Review")
        press(page, "Erase for good")
        expect(page.get_by_text("Nothing was erased: legal hold")).to_be_visible()

        tick(page, "Lift a hold")
        choose(page, "Hold", "Alpha")
        fill(page, "Reason", "settled")
        press(page, "Lift it")
        expect(figure(page, "holds_in_force")).to_have_text("0")
        name_anna(page, "Erase", "she asked")
        press(page, "Review")
        expect(page.get_by_text("Erase person anna-7 of Alpha?")).to_be_visible()
        assert active_controls(ledger).purges == ()
        press(page, "Erase for good")
        expect(table(page, "What remains")).to_contain_text("dubai, replica 0: pending")
        engine.purged(active_controls(ledger).purges[0].id, {"device": 100})
        catch_up(page)
        expect(figure(page, "engines")).to_have_text("Evicted")
        assert saved(page)["step"] == "Receipt issued"
    assert len(ledger.admin_actions(PersonLookedUp)) == 1
    assert "erasure=" in page.url
    assert "anna-7" not in " ".join([*urls, dashboard.log.read_text()])
