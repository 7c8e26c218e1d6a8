"""The Rates page: the price of each model's tokens, and the changes to it."""

from dashboards.components.page_context import PageContext
from dashboards.finance_forms.sheet_editor import draw_sheet_editor
from dashboards.views import View
from ingest.importers.sheets.kinds import RATES

_REPORTS = ("rate-list", "rate-history")


def draw(context: PageContext) -> None:
    draw_sheet_editor(context, RATES, *_REPORTS)


VIEW = View("rates", "Rates", "Finance", draw, reports=_REPORTS, needs_events=False)
