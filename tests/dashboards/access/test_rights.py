"""Which pages each right opens, and that a user of one entity is sent nothing of another's."""

import pytest

from dashboards import views
from ledger.access import EVERYONE, RIGHTS, Principal, Viewer
from tests.support.events import hit, send, start
from tests.support.others import Others
from tests.support.pages import open_page

VIEWS = [view for members in views.views_by_group().values() for view in members]
PAGES = {
    "compliance": "overview audit cases erasure evidence exposures findings incident lineage policy "
    "provenance residency retention transfers",
    "finance": "overview audit budgets spend statements value",
    "engineering": "overview audit busters controls divergence engines lineage misses neighbours what-if",
    "operate": "controls",
}


@pytest.mark.parametrize("right", RIGHTS)
def test_each_right_opens_its_own_pages_and_no_other(ledger, right):
    send(ledger, [start(), hit()])
    principal = Principal("ana", {right: EVERYONE})
    allowed = [view for view in VIEWS if view.viewer_for(principal)]
    listed = set(" ".join(PAGES.values()).split())
    assert {view.path for view in allowed} & listed == set(PAGES[right].split())
    page = open_page(ledger, "budgets" if right == "compliance" else "findings", principal)
    assert page.menu == [view.title for view in allowed]
    assert "This page is not open to you." in page.text and page.tables == []


def test_a_user_of_one_entity_gets_nothing_of_anothers_by_any_page_or_download(demo_ledger):
    others = Others(demo_ledger, "falkenried")
    principal = Principal("own@example.com", dict.fromkeys(RIGHTS, Viewer(frozenset({"falkenried"}))))
    leaks, files = {}, 0
    for view in VIEWS:
        page = open_page(demo_ledger, view.path, principal)
        assert page.app.title[0].value == view.title
        downloads = page.downloads()
        leaks[view.path] = others.found_in("\n".join([page.source, *downloads]))
        files += len(downloads)
    assert {path: found for path, found in leaks.items() if found} == {}
    assert files > 30
    assert others.found_in(open_page(demo_ledger).source), "the search must be able to find a leak"


def test_the_overview_shows_each_part_only_for_the_entities_of_its_own_right(ledger):
    send(ledger, [start(), hit("r1", "alpha", prompt=100), hit("r2", "beta", prompt=30)])
    rights = {"engineering": EVERYONE, "finance": Viewer(frozenset({"beta"}))}
    page = open_page(ledger, "", Principal("ana", rights))
    assert (page.figures["prompt_tokens"], page.figures["unpriced_tokens"]) == ("130 tokens", "30 tokens")
    assert "out_of_scope_tokens" not in page.figures
    questions = [card[0].text for card in page.by_class("cl-answer")]
    assert questions == ["Are we within budget?", "Are the engines well?", "Can the figures be trusted?"]


def test_the_overview_leaves_out_a_part_whose_right_does_not_cover_the_chosen_entity(ledger):
    send(ledger, [start(), hit("r1", "alpha", prompt=100), hit("r2", "beta", prompt=30)])
    rights = {"engineering": EVERYONE, "finance": Viewer(frozenset({"beta"}))}
    page = open_page(ledger, "?entity=alpha", Principal("ana", rights))
    assert page.figures["prompt_tokens"] == "100 tokens"
    assert "Are we within budget?" not in page.text
