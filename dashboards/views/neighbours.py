"""Who fills the caches, and who evicted whom."""

from dashboards.parts.report import draw_report
from dashboards.parts.visit import Visit
from dashboards.views import View
from ledger.reports.engineering.neighbours import neighbours


def draw(visit: Visit) -> None:
    draw_report(visit, neighbours(visit.reader, visit.filters()))


VIEW = View("neighbours", "Noisy neighbours", "Engineering", draw, order=32)
