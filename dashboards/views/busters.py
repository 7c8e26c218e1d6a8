"""Volatile segments that stand before stable ones."""

from dashboards.parts.report import draw_report
from dashboards.parts.visit import Visit
from dashboards.views import View
from ledger.reports.engineering.busters import busters


def draw(visit: Visit) -> None:
    draw_report(visit, busters(visit.reader, visit.filters()))


VIEW = View("busters", "Cache-busters", "Engineering", draw, order=31)
