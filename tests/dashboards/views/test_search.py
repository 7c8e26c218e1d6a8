"""The search box."""

import pytest

from ledger.access import EVERYONE, RIGHTS, Principal, Viewer, administrator
from ledger.ledger import Ledger
from ledger.reports.catalogue.runner import run_report
from ledger.services.controls.subjects import PersonLookedUp
from tests.support.demo import copy_of_demo
from tests.support.pages import open_page

ADMIN = administrator("ana")
FALKENRIED = Viewer(frozenset({"falkenried"}))


def found(ledger, principal, text, report="search"):
    rows = run_report(ledger, principal, report, text=text).table("matches").rows
    return [(row["kind"], row["entity"]) for row in rows]


def test_a_request_a_case_and_a_project_lead_to_their_pages_whatever_period_was_chosen(demo_ledger):
    case = run_report(demo_ledger, ADMIN, "cases").table("cases").rows[0]["case"]
    for text, link, shown in (
        (" lost-salt-2 ", "Open the request", "lost-salt-2"),
        (case.upper(), "Open the case", case),
        ("dispatch AGENT", "Spend", "Dispatch agent"),
    ):
        page = open_page(demo_ledger, "search?period=2020-01&entity=qanat")
        page.search(text)
        page.follow(link)
        assert shown in page.text and "period" not in page.query and page.tables


def test_each_kind_is_found_only_within_the_entities_of_its_right(demo_ledger):
    texts = {"guessing-1": "request", "deal-memo-88": "document", "Qanat": "entity"}
    for text, kind in texts.items():
        assert (kind, "qanat") in found(demo_ledger, ADMIN, text)
        assert found(demo_ledger, Principal("ana", dict.fromkeys(RIGHTS, FALKENRIED)), text) == []
    mixed = Principal("ana", {"compliance": FALKENRIED, "finance": EVERYONE})
    assert [bool(found(demo_ledger, mixed, text)) for text in texts] == [False, False, True]


@pytest.mark.parametrize("text", ["<b>x</b> **y**", "x" * 1000, "%", "'; --"])
def test_what_matches_nothing_is_shown_as_typed(demo_ledger, text):
    page = open_page(demo_ledger, "search")
    page.search(text)
    assert f"No request, case, document, entity or project matches “{text}”." in page.text


def test_a_search_for_a_person_is_recorded_once_and_keeps_the_id_out_of_urls(tmp_path_factory):
    with Ledger(copy_of_demo(tmp_path_factory)) as ledger:
        before = len(ledger.admin_actions(PersonLookedUp))
        page = open_page(ledger, "search")
        page.search("user-13")
        assert "Person of" not in page.text and len(ledger.admin_actions(PersonLookedUp)) == before
        page.press("Search for a person")
        page.redraw()
        recorded = ledger.admin_actions(PersonLookedUp)[before:]
        assert len(recorded) == page.text.count("Person of") > 0
        assert {(each.author, each.act.purpose) for each in recorded} == {("ana", "search")}
        page.press("Who else was served it")
        assert page.app.title[0].value == "Incident scope"
        assert page.widget("Person id").value == "user-13"
        assert "user-13" not in " ".join(page.history)

        assert found(ledger, ADMIN, "nobody-at-all", "person-search") == []
        assert ledger.admin_actions(PersonLookedUp)[-1].act.aim.people == ()
