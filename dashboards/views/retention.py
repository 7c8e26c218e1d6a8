"""What is cached, where, for whom and for how long, declared beside observed."""

from dashboards.parts.files import draw_files
from dashboards.parts.report import draw_coverage, draw_figures, draw_notes
from dashboards.parts.tables import draw_table
from dashboards.parts.visit import Visit
from dashboards.views import View
from ledger.reports.compliance.retention import retention


def draw(visit: Visit) -> None:
    report = retention(visit.reader, visit.filters())
    record = report.table("record")
    draw_coverage(report.coverage)
    if record.rows or report.coverage.complete:
        draw_figures(visit, report.figures)
    draw_files(visit, report, "retention")
    draw_table(visit, report.table("sensitivities"))
    where = ("owner", "sensitivity", "engine_place", "tier", "consumers")
    draw_table(visit, record, keys=(*where, "held_tokens", "declared_ms", "longest_ms", "state"))
    draw_notes(report)


VIEW = View("retention", "Retention", "Compliance", draw, order=24)
