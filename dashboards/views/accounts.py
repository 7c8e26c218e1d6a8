"""The Provider accounts page: who pays for each key, project or workspace at a provider."""

from dashboards.components.page_context import PageContext
from dashboards.finance_forms.sheet_editor import draw_sheet_editor
from dashboards.views import View
from ingest.importers.sheets.kinds import ACCOUNTS

_REPORTS = ("account-list",)


def draw(context: PageContext) -> None:
    draw_sheet_editor(context, ACCOUNTS, *_REPORTS)


VIEW = View("accounts", "Provider accounts", "Finance", draw, reports=_REPORTS, needs_events=False)
