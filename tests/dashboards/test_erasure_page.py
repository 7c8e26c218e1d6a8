"""An officer takes an extract, meets a hold and erases a person, in a real browser."""

import json

from playwright.sync_api import expect

from ledger.core.events import Private
from ledger.core.keys import pseudonym
from ledger.privacy.model import LookedUp
from tests.support.controls import Replica, in_force
from tests.support.dashboard import Dashboard, figure, table
from tests.support.events import POLICY, hit, send


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def saved(page):
    with page.expect_download() as download:
        page.get_by_role("button", name="Download JSON").click()
    return json.loads(download.value.path().read_text())


def name_anna(page, action, reason=None):
    page.get_by_text(action, exact=True).click()
    expect(page.get_by_role("button", name="Review" if action == "Erase" else "Submit")).to_be_visible()
    if reason:
        page.get_by_label("Reason", exact=True).fill(reason)
    page.get_by_role("combobox", name="Their entity").click()
    page.get_by_role("option", name="Alpha").click()
    page.get_by_label("Person id").fill("anna-7")


def test_a_person_is_extracted_held_and_erased_and_never_enters_the_url(ledger, home, page):
    ledger.apply_policy(POLICY, "p", "ana")
    engine = Replica(ledger)
    anna = pseudonym(home.key("pseudonym"), "person", "alpha", "anna-7")
    send(ledger, [hit(person=anna, private=Private("<b>hers</b>")), hit("r2", cached=64)])
    ledger.sign()
    urls = []
    page.on("framenavigated", lambda frame: urls.append(frame.url))
    with Dashboard(home) as dashboard:
        dashboard.open(page, "provenance?seed=3")
        expect(figure(page, "not_reconstructed")).to_have_text("1")
        expect(table(page, "Why not")).to_contain_text("do not add up")
        assert saved(page)["seed"] == 3

        dashboard.open(page, "erasure")
        name_anna(page, "Extract")
        press(page, "Submit")
        expect(table(page, "Their requests")).to_contain_text("<b>hers</b>")

        name_anna(page, "Place a hold", "*lawsuit*")
        press(page, "Submit")
        expect(table(page, "Legal holds")).to_contain_text("*lawsuit*")
        name_anna(page, "Erase", "she asked")
        press(page, "Review")
        press(page, "Erase for good")
        expect(page.get_by_text("Nothing was erased: legal hold")).to_be_visible()

        page.get_by_text("Lift a hold").click()
        page.get_by_role("combobox", name="Hold", exact=True).click()
        page.get_by_role("option").click()
        page.get_by_label("Reason", exact=True).fill("settled")
        press(page, "Submit")
        expect(figure(page, "holds_in_force")).to_have_text("0")
        name_anna(page, "Erase", "she asked")
        press(page, "Review")
        expect(page.get_by_text("Erase person anna-7 of Alpha?")).to_be_visible()
        assert in_force(ledger).purges == ()
        press(page, "Erase for good")
        expect(table(page, "What remains")).to_contain_text("dubai, replica 0: pending")
        engine.purged(in_force(ledger).purges[0].id, {"device": 100})
        expect(figure(page, "engines")).to_have_text("Evicted")
        assert saved(page)["step"] == "Receipt issued"
    assert len(ledger.acts(LookedUp)) == 1
    assert "erasure=" in page.url
    assert "anna-7" not in " ".join([*urls, dashboard.log.read_text()])
