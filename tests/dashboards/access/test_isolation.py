"""A user of one entity is sent nothing of another's."""

import pytest

from dashboards import views
from ledger.access import RIGHTS, Principal, Viewer
from ledger.ledger import Ledger
from tests.support.demo import copy_of_demo
from tests.support.files import downloads_of, searchable_text
from tests.support.others import Others
from tests.support.pages import open_page

OWN = Principal("own@example.com", dict.fromkeys(RIGHTS, Viewer(frozenset({"falkenried"}))))
PATHS = [view.path for members in views.views_by_group().values() for view in members if view.viewer_for(OWN)]
RESULTS = ["incident?request=lost-salt-2", "lineage?request=lost-salt-2", "spend?by=request"]


@pytest.fixture(scope="module")
def demo_ledger(tmp_path_factory):
    with Ledger(copy_of_demo(tmp_path_factory)) as opened:
        yield opened


@pytest.fixture(scope="module")
def others(demo_ledger):
    return Others(demo_ledger, "falkenried")


def leaks_in(page, others):
    """By the file's name, or by the page's URL for the page itself."""
    texts = {name: f"{name}\n{searchable_text(content)}" for name, content in downloads_of(page).values()}
    found = {name: others.found_in(text) for name, text in {page.url: page.source, **texts}.items()}
    return {name: each for name, each in found.items() if each}


@pytest.mark.parametrize("url", [*PATHS, *RESULTS])
def test_a_user_of_one_entity_gets_nothing_of_anothers_by_any_page_tab_or_download(demo_ledger, others, url):
    page = open_page(demo_ledger, url, OWN)
    assert page.app.title[0].value != "No access"
    leaks = leaks_in(page, others)
    for tab in [text for each in page.app.main.get("button_group") for text in each.options[1:]]:
        page.open(url)
        page.open_tab(tab)
        leaks |= leaks_in(page, others)
    assert leaks == {}


def test_the_search_finds_other_entities_in_the_page_and_every_format_of_a_user_of_all(demo_ledger, others):
    leaks = leaks_in(open_page(demo_ledger, "residency"), others)
    assert {name.rpartition(".")[2] for name in leaks} == {"residency", "pdf", "xlsx", "csv", "json"}
