"""A file that is added to `dashboards/views` becomes a page."""

import sys

from dashboards import views
from tests.support.events import POLICY, send, start, store
from tests.support.pages import open_page

# The example under "Adding a page" in the documentation of version 0.1.0, unchanged.
RELEASED_EXAMPLE = """\
from dashboards.parts.report import draw_report
from dashboards.parts.visit import Visit
from dashboards.views import View
from ledger.reports.engineering.resident import resident


def draw(visit: Visit) -> None:
    draw_report(visit, resident(visit.reader, visit.filters()))


VIEW = View("resident", "Resident in cache", "Compliance", draw, order=30)
"""


def test_the_example_page_of_the_first_release_still_works(ledger, tmp_path, monkeypatch):
    folder = tmp_path / "views"
    folder.mkdir()
    (folder / "resident.py").write_text(RELEASED_EXAMPLE)
    monkeypatch.setattr(views, "__path__", [*views.__path__, str(folder)])
    ledger.apply_policy(POLICY, "p", "ana")
    send(ledger, [start(), store()])
    try:
        page = open_page(ledger, "resident")
    finally:
        sys.modules.pop("dashboards.views.resident", None)
    assert page.app.title[0].value == "Resident in cache"
    assert page.menu[page.menu.index("Audit and evidence") + 1] == "Resident in cache"
    assert [row["Owner"] for row in page.rows(page.tables[0])] == ["Alpha"]
    assert "alpha" in page.download("Download CSV").decode()
