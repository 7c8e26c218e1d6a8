"""Whose non-public cached state served whom."""

from dashboards.parts import charts, markup
from dashboards.parts.report import draw_coverage, draw_figures, draw_notes
from dashboards.parts.tables import draw_table, page_of
from dashboards.parts.visit import Visit
from dashboards.views import View
from ledger.core.times import iso
from ledger.reports.exposures import exposures
from ledger.reports.reader import Reader
from ledger.reports.shape import Page, Report, Table

_SERIES = {"In violation": charts.RED, "With no violation recorded": charts.BLUE}


def draw(visit: Visit) -> None:
    filters = visit.filters()

    def ask(reader: Reader, page: Page) -> Report:
        return exposures(reader, filters, page)

    report = ask(visit.reader, page_of("exposures"))
    draw_coverage(report.coverage)
    if report.value("exposures") or report.coverage.complete:
        draw_figures(visit, report.figures)
    if report.value("exposures"):
        _by_day(report.table("days"))
    draw_table(visit, report.table("groups"))
    if report.value("exposures"):
        keys = ("at_ms", "owner", "writer_entity", "consumer", "type", "tokens", "violation", "undecided")
        draw_table(
            visit, report.table("entries"), name="exposures", keys=(*keys, "request", "entry"), ask=ask
        )
    draw_notes(report)


def _by_day(days: Table) -> None:
    rows = [
        {"day": iso(row["day_ms"])[:10], "series": name, "tokens": tokens}
        for row in days.rows
        for name, tokens in zip(
            _SERIES, (row["violation_tokens"], row["tokens"] - row["violation_tokens"]), strict=True
        )
    ]
    day = charts.DAY | {"timeUnit": "utcyearmonthdate", "title": "Day (UTC)"}
    tokens = {"field": "tokens", "type": "quantitative", "title": "Tokens", "format": ","}
    encoding = {
        "x": day | {"axis": charts.DAY_AXIS},
        "y": {"field": "tokens", "type": "quantitative", "title": "Tokens"},
        "color": charts.series(_SERIES),
        "order": {"field": "series"},
        "tooltip": [
            {"field": "day", "type": "temporal", "timeUnit": "utcyearmonthdate", "title": "Day"},
            {"field": "series", "title": "Exposed"},
            tokens,
        ],
    }
    markup.heading("Exposed tokens by day")
    charts.draw_chart(rows, {"mark": "bar", "encoding": encoding}, "Exposed tokens by day")


VIEW = View("exposures", "Exposures", "Compliance", draw, order=20)
