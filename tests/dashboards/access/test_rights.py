"""Which pages each right opens."""

import pytest

from dashboards import views
from dashboards.menu import menu_for
from ledger.access import EVERYONE, RIGHTS, Principal
from tests.support.events import hit, send, start
from tests.support.pages import open_page

VIEWS = [view for members in views.views_by_group().values() for view in members]
PAGES = {
    "compliance": "overview setup search audit cases erasure evidence exposures findings incident lineage "
    "policy provenance residency retention transfers",
    "finance": "overview setup search audit budgets spend statements value",
    "engineering": "overview setup search audit busters controls divergence engines lineage misses "
    "neighbours what-if",
    "operate": "setup controls",
}


@pytest.mark.parametrize("right", RIGHTS)
def test_each_right_opens_its_own_pages_and_no_other(ledger, right):
    send(ledger, [start(), hit()])
    principal = Principal("ana", {right: EVERYONE})
    allowed = {view.path for view in VIEWS if view.viewer_for(principal)}
    listed = set(" ".join(PAGES.values()).split())
    assert allowed & listed == set(PAGES[right].split())
    entries = menu_for(principal)
    assert {view.path for entry in entries for view in entry.pages} == allowed - {"search"}
    page = open_page(ledger, "budgets" if right == "compliance" else "findings", principal)
    assert page.menu == [entry.title for entry in entries]
    assert "This page is not open to you." in page.text and page.tables == []


def test_someone_with_every_right_has_a_dozen_entries_and_each_page_offers_those_of_its_task(ledger):
    page = open_page(ledger, "findings")
    assert len(page.menu) == 12
    assert page.sibling_pages == ["Cases", "Findings", "Incident scope"]


def test_someone_who_only_operates_lands_on_the_controls(ledger):
    send(ledger, [start(), hit()])
    page = open_page(ledger, "", Principal("ana", {"operate": EVERYONE}))
    assert page.app.title[0].value == next(view.title for view in VIEWS if view.path == "controls")
