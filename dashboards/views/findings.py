"""What broke the policy, or could not be decided, with the request behind each."""

from dashboards.parts.cells import words
from dashboards.parts.report import draw_coverage, draw_figures, draw_notes
from dashboards.parts.tables import draw_table, page_of
from dashboards.parts.visit import Visit
from dashboards.views import View
from ledger.reports.findings import findings
from ledger.reports.reader import Reader
from ledger.reports.shape import Page, Report

_PARTIES = ("certainty", "outcome", "code", "owner", "writer_entity", "consumer")


def draw(visit: Visit) -> None:
    filters = visit.filters()

    def ask(reader: Reader, page: Page) -> Report:
        return findings(reader, filters, page)

    report = ask(visit.reader, page_of("findings"))
    groups = report.table("groups")
    draw_coverage(report.coverage)
    if groups.rows or report.coverage.complete:
        draw_figures(visit, report.figures)
    draw_table(visit, groups, keys=(*_PARTIES, "owner_place", "engine_place", "findings", "tokens"))
    if groups.rows:
        keys = ("at_ms", *_PARTIES, "tokens", "request", "entry")
        draw_table(visit, report.table("entries"), name="findings", keys=keys, ask=ask)
    meanings = (f"{words(visit, 'code', 'text', row)}: {row['explanation']}" for row in groups.rows)
    draw_notes(report, notes=sorted(set(meanings)))


VIEW = View("findings", "Findings", "Compliance", draw, order=10)
