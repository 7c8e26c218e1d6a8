"""An officer resolves a case, scopes an incident and tries a draft policy."""

import pytest

from cacheledger.core.keys import pseudonym
from ledger.services.controls.subjects import PersonLookedUp
from ledger.services.privacy.erasure import erase
from tests.support.controls import ANA
from tests.support.events import POLICY, exposure, labels, send, start
from tests.support.pages import open_page, text_of


@pytest.fixture(autouse=True)
def laylas_state_served_to_beta(ledger):
    ledger.apply_policy(POLICY, "p", "ana")
    layla = pseudonym(ledger.home.keys("pseudonym")[-1], "person", "alpha", "layla")
    send(ledger, [start(), exposure(consumer="beta", of=labels(person=layla))])


def test_a_case_is_resolved_with_a_note_that_stays_text(ledger):
    page = open_page(ledger, "cases")
    [case] = page.links(page.table("Cases"))
    page.follow(case)
    page.tick("Resolve")
    page.press("Record")
    assert "say why in a note" in page.text
    page.fill("Note", "<b>mended</b> *now*")
    page.press("Record")
    assert page.figures["status"] == "Resolved"
    assert "<b>mended</b> *now*" in text_of(page.table("Actions"))
    page.tick("Comment")
    page.fill("Note", "told legal")
    page.press("Record")
    assert (page.figures["status"], page.rows("Actions")[0]["Action"]) == ("Resolved", "Commented")


def test_a_person_is_looked_up_once_and_never_enters_the_url(ledger):
    page = open_page(ledger, "incident")
    page.tick("Person")
    page.fill("Person id", "layla")
    page.choose("Whose", "Alpha")
    page.press("Find")
    assert "Beta" in text_of(page.table("Who was served it"))
    send(ledger, [exposure("r3", "beta", "r9")])
    page.redraw()
    assert "Beta" in text_of(page.table("Who was served it"))
    assert len(ledger.admin_actions(PersonLookedUp)) == 1
    assert "layla" not in " ".join(page.history)
    assert not page.widget("Whose").proto.accept_new_options

    erase(ledger, ANA, "alpha", "asked", person="layla", wait_s=0)
    page.redraw()
    assert "may have been erased" in page.text and page.tables == []
