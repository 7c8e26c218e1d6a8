"""An officer audits a sample, makes an extract, places and lifts a hold, and erases a person."""

import json
import logging

import pytest

from cacheledger.core.errors import Unavailable
from cacheledger.core.events import PrivateFields
from cacheledger.core.keys import pseudonym
from dashboards.views import erasure
from ledger.services.controls.subjects import PersonLookedUp
from ledger.services.privacy.erasure import erase
from tests.support.controls import ANA, FakeReplica, active_controls
from tests.support.events import POLICY, hit, send
from tests.support.files import downloads_of, pdf_words
from tests.support.pages import open_page, text_of
from tests.support.plain_words import jargon_in


@pytest.fixture
def replica(ledger, home):
    ledger.apply_policy(POLICY, "p", "ana")
    replica = FakeReplica(ledger)
    anna = pseudonym(home.key("pseudonym"), "person", "alpha", "anna-7")
    send(ledger, [hit(person=anna, private=PrivateFields("<b>hers</b>")), hit("r2", cached=64)])
    ledger.sign()
    return replica


def fill_in_anna(page, action, reason=None):
    page.tick(action)
    if reason:
        page.fill("Reason", reason)
    page.choose("Their entity", "Alpha")
    page.fill("Person id", "anna-7")


def test_the_provenance_audit_says_why_a_request_was_not_reconstructed(ledger, replica):
    page = open_page(ledger, "provenance?seed=3")
    assert page.figures["not_reconstructed"] == "1"
    assert "do not add up" in text_of(page.table("Why requests could not be traced"))
    assert json.loads(page.download("Download JSON"))["seed"] == 3


def test_a_person_is_extracted_held_and_erased_and_never_enters_the_url_or_the_log(
    ledger, replica, monkeypatch, caplog, capfd
):
    monkeypatch.setattr(erasure, "WAIT_S", 0)
    caplog.set_level(logging.INFO)
    page = open_page(ledger, "erasure")
    fill_in_anna(page, "Extract")
    page.press("Make the extract")
    assert "<b>hers</b>" in text_of(page.table("Their requests"))

    fill_in_anna(page, "Place a hold", "*lawsuit*")
    page.press("Review")
    page.press("Place it")
    assert "*lawsuit*" in text_of(page.table("Legal holds"))
    fill_in_anna(page, "Erase", "she asked")
    page.press("Review")
    assert "Requests: 1. Tokens: 100. Last seen: 2026-03-10 12:00:00 UTC. Legal holds: " in page.text
    assert "Legal holds: none" not in page.text
    page.press("Erase permanently")
    assert "Nothing was erased: legal hold" in page.text

    page.tick("Lift a hold")
    page.choose("Hold", "Alpha")
    page.fill("Reason", "settled")
    page.press("Review")
    assert "Placed by ana: *lawsuit*" in page.text and page.figures["holds_in_force"] == "1"
    page.press("Lift it")
    assert page.figures["holds_in_force"] == "0"
    fill_in_anna(page, "Erase", "she asked")
    page.press("Review")
    assert "Erase person anna-7 of Alpha?" in page.text
    assert active_controls(ledger).purges == ()
    page.press("Erase permanently")
    assert "dubai, server 0: pending" in text_of(page.table("What remains"))
    replica.purged(active_controls(ledger).purges[0].id, {"device": 100})
    page.redraw()
    assert page.figures["engines"] == "Evicted"
    assert json.loads(page.download("Download JSON"))["step"] == "Receipt issued"
    assert [each.act.purpose for each in ledger.admin_actions(PersonLookedUp)] == ["extract", *["review"] * 3]
    assert "erasure=" in page.url
    assert "anna-7" not in " ".join([*page.history, caplog.text, *capfd.readouterr()])


def test_a_hold_on_a_whole_entity_asks_first_and_a_mistyped_one_is_no_success(ledger, replica):
    page = open_page(ledger, "erasure")
    page.tick("Place a hold")
    page.choose("Their entity", "Alpha")
    page.fill("Reason", "lawsuit")
    page.press("Review")
    assert "Hold all of Alpha?" in page.text and page.figures["holds_in_force"] == "0"
    page.fill("Person id", "Anna-7")
    assert "Place it" not in page.buttons
    page.press("Review")
    assert "but it knows 'anna-7'" in page.text and "Place it" not in page.buttons
    page.press("It is meant as typed")
    assert "Nothing matches yet: the ledger has seen no traffic" in page.text
    page.press("Place it")
    assert "is in force" not in page.text
    assert [row["Status"] for row in page.rows("Legal holds")] == ["Nothing matches yet"]


def test_an_extract_and_a_review_end_when_someone_else_erases_the_person(ledger, replica):
    extracted, reviewed = open_page(ledger, "erasure"), open_page(ledger, "erasure")
    fill_in_anna(extracted, "Extract")
    extracted.press("Make the extract")
    fill_in_anna(reviewed, "Place a hold", "lawsuit")
    reviewed.press("Review")
    erase(ledger, ANA, "alpha", "asked", person="anna-7", wait_s=0)
    assert json.loads(extracted.download("Download JSON"))["requests"] == []
    extracted.redraw()
    reviewed.redraw()
    assert "has been erased" in extracted.text and "Their requests" not in extracted.tables
    assert "Last seen" not in reviewed.text and "Place it" not in reviewed.buttons


def test_an_extract_is_a_plain_pdf_of_all_time_that_names_its_subject_but_not_in_its_file_name(
    ledger, replica
):
    page = open_page(ledger, "erasure?period=2026-01&entity=beta&zone=Asia/Riyadh")
    fill_in_anna(page, "Extract")
    page.press("Make the extract")
    files = downloads_of(page)
    name, content = files["pdf-extract"]
    text = pdf_words(content)
    assert name.startswith("cacheledger_extract_alpha_all-time_Asia-Riyadh")
    assert "Entity Alpha Person anna-7 Period All time" in text and "A token is a word" in text
    assert "2026-03-10 15:00:00 <b>hers</b>" in text
    assert jargon_in(text.partition("Definitions")[0], "compliance") == []
    assert json.loads(files["json-extract"][1])["own_requests"] == 1
    assert [name for name, _ in files.values() if "anna" in name] == []
    assert len(ledger.admin_actions(PersonLookedUp)) == 1


@pytest.mark.parametrize(("path", "button"), [("erasure", "Make the extract"), ("incident", "Find")])
def test_the_search_box_fills_the_form_once_and_the_look_up_waits_for_its_author(
    ledger, replica, path, button
):
    page = open_page(ledger, path)
    page.app.session_state["look-up"] = {"kind": "person", "entity": "alpha", "id": "anna-7"}
    page.redraw()
    assert page.widget("Person id").value == "anna-7" and "look-up" not in page.app.session_state
    assert ledger.admin_actions(PersonLookedUp) == []
    page.press(button)
    assert "Person anna-7" in pdf_words(page.download("Download PDF"))
    assert [each.author for each in ledger.admin_actions(PersonLookedUp)] == ["ana"]
    assert "anna-7" not in " ".join(page.history)


def test_an_interrupted_erasure_is_finished_on_the_page_and_its_receipt_is_plain(
    ledger, replica, monkeypatch
):
    monkeypatch.setattr(erasure, "WAIT_S", 0)
    with monkeypatch.context() as patch, pytest.raises(Unavailable):
        patch.setattr(type(ledger.database), "scrub", lambda _: False)
        erase(ledger, ANA, "alpha", "asked", person="anna-7", wait_s=0)
    page = open_page(ledger, "erasure")
    page.follow(page.links(page.table("Erasures"))[0])
    assert page.figures["unfinished"] == "1" and "was interrupted" in page.text
    page.press("Finish this erasure")
    assert (page.figures["unfinished"], page.figures["step"]) == ("0", "Receipt issued")
    assert jargon_in(pdf_words(page.download("Download PDF")).partition("Definitions")[0], "compliance") == []


def test_a_hold_is_placed_before_any_event_arrives(ledger):
    assert open_page(ledger, "erasure").widget("Their entity").options == []
    ledger.apply_policy(POLICY, "p", "ana")
    page = open_page(ledger, "erasure")
    page.tick("Place a hold")
    page.choose("Their entity", "Alpha")
    page.fill("Reason", "lawsuit")
    page.press("Review")
    page.press("Place it")
    assert page.figures["holds_in_force"] == "1"
