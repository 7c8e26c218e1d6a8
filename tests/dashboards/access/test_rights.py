"""Which pages each right opens."""

import pytest

from dashboards import views
from ledger.access import EVERYONE, RIGHTS, Principal
from tests.support.events import hit, send, start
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
