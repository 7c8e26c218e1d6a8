"""Where one query got different prompts or answers."""

from dashboards.parts.report import draw_report
from dashboards.parts.visit import Visit
from dashboards.views import View
from ledger.reports.engineering.divergence import divergence


def draw(visit: Visit) -> None:
    draw_report(visit, divergence(visit.reader, visit.filters()))


VIEW = View("divergence", "Context divergence", "Engineering", draw, order=33)
