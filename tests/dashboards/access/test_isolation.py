"""A user of one entity is sent nothing of another's."""

from dashboards import views
from ledger.access import RIGHTS, Principal, Viewer
from tests.support.others import Others
from tests.support.pages import open_page

VIEWS = [view for members in views.views_by_group().values() for view in members]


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
