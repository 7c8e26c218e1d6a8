"""The Cost centres page: which cost centre pays for each entity, project or agent."""

from dashboards.components.page_context import PageContext
from dashboards.finance_forms.sheet_editor import draw_sheet_editor
from dashboards.views import View
from ingest.importers.sheets.kinds import OWNERS

_REPORTS = ("owner-list", "owner-history")


def draw(context: PageContext) -> None:
    draw_sheet_editor(context, OWNERS, *_REPORTS)


VIEW = View("owners", "Cost centres", "Finance", draw, reports=_REPORTS, needs_events=False)
