"""Cost and estimated savings by any level, down to each request's segments."""

from dashboards.parts import charts, markup, url
from dashboards.parts.files import draw_files
from dashboards.parts.report import draw_coverage, draw_figures, draw_notes
from dashboards.parts.tables import draw_table, page_of
from dashboards.parts.visit import Visit
from dashboards.views import View
from ledger.reports.finance.cost import LEVELS
from ledger.reports.finance.cost_ledger import cost_ledger
from ledger.reports.finance.spending import spending, words
from ledger.reports.reader import Filters, Reader
from ledger.reports.shape import Page, Report, Table

_SERIES = {"Cost": charts.BLUE, "Cost avoided (an estimate)": charts.GREY}
_BARS = 8


def draw(visit: Visit) -> None:
    chooser = visit.controls.container(width=200)
    filters = visit.filters()
    with chooser:
        choices = {level: words(level).capitalize() for level in (*LEVELS, "request")}
        by = url.select("By", "by", choices, "entity")
    if by == "request":
        _requests(visit, filters)
        return
    report = spending(visit.reader, filters, [by])
    table = report.table("spend")
    hidden = () if report.value("unpriced_tokens") else ("unpriced_tokens",)
    draw_coverage(report.coverage)
    draw_figures(visit, [each for each in report.figures if not each.detail and each.key not in hidden])
    draw_files(visit, report, "spend")
    if not report.table("totals").detail:
        draw_table(visit, report.table("totals"))
    draw_table(visit, table, keys=[c.key for c in table.columns if not c.detail and c.key not in hidden])
    for code in sorted({row["currency"] for row in table.rows} - {None}):
        _bars(table, code)
    draw_table(visit, report.table("meters"))
    draw_notes(report)


def _requests(visit: Visit, filters: Filters) -> None:
    def ask(reader: Reader, page: Page) -> Report:
        return cost_ledger(reader, filters, page)

    report = ask(visit.reader, page_of("requests"))
    draw_coverage(report.coverage)
    draw_table(visit, report.table("requests"), ask=ask)
    draw_table(visit, report.table("segments"))
    draw_notes(report)


def _bars(table: Table, code: str) -> None:
    largest = [row for row in table.rows if row["currency"] == code][:_BARS]
    markup.heading(f"The largest, in {code}")
    rows = [
        {"series": series, "name": row["name"], "amount": float(row[key]), "words": f"{row[key]:,} {code}"}
        for row in largest
        for series, key in zip(_SERIES, ("cost", "estimated_cost_avoided"), strict=True)
        if row[key] is not None
    ]
    encoding = {
        "y": {"field": "name", "sort": None, "title": None, "axis": {"labelLimit": 320}},
        "yOffset": {"field": "series"},
        "x": {"field": "amount", "type": "quantitative", "title": code},
        "color": charts.series(_SERIES) | {"legend": {"title": None, "orient": "top", "labelLimit": 0}},
        "tooltip": {"field": "words"},
    }
    charts.draw_chart(rows, {"mark": "bar", "encoding": encoding}, f"Cost and cost avoided, in {code}")


VIEW = View("spend", "Spend", "Finance", draw, order=-2)
