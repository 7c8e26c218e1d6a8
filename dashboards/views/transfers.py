"""What left its owner's jurisdiction, and under which permission."""

from dashboards.parts.files import draw_files
from dashboards.parts.report import draw_coverage, draw_figures, draw_notes
from dashboards.parts.tables import draw_table, page_of
from dashboards.parts.visit import Visit
from dashboards.views import View
from ledger.reports.compliance.transfers import transfers
from ledger.reports.reader import Reader
from ledger.reports.shape import Page, Report

_WAY = ("from_place", "to_place", "owner", "sensitivity")


def draw(visit: Visit) -> None:
    filters = visit.filters()

    def ask(reader: Reader, page: Page) -> Report:
        return transfers(reader, filters, page)

    report = ask(visit.reader, page_of("transfers"))
    register = report.table("register")
    draw_coverage(report.coverage)
    if register.rows or report.coverage.complete:
        draw_figures(visit, [figure for figure in report.figures if not figure.detail])
    draw_files(visit, report, "transfers")
    keys = (*_WAY, "state", "permission", "valid_until", "tokens", "first_ms", "last_ms")
    draw_table(visit, register, keys=keys)
    draw_table(visit, report.table("permissions"))
    if register.rows:
        keys = ("at_ms", *_WAY, "kind", "permission", "tokens", "request", "entry")
        draw_table(visit, report.table("entries"), name="transfers", keys=keys, ask=ask)
    draw_notes(report)


VIEW = View("transfers", "Transfers", "Compliance", draw, order=22)
