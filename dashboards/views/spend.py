"""Cost and estimated savings by any level, down to each request's segments."""

from dataclasses import replace

from dashboards.parts import charts, markup, url
from dashboards.parts.bars import draw_bars
from dashboards.parts.files import draw_files
from dashboards.parts.report import draw_coverage, draw_figures, draw_notes
from dashboards.parts.spend_links import narrowed, next_level, to_spend
from dashboards.parts.story import Row, filled, lead, month_in_words, onward
from dashboards.parts.tables import Links, draw_table, page_of
from dashboards.parts.visit import Visit
from dashboards.views import View
from ledger.costing.cost import LEVELS
from ledger.reading.reader import Filters, Reader
from ledger.reports.finance.cost_ledger import cost_ledger
from ledger.reports.finance.narrowing import Within
from ledger.reports.finance.spending import spending, words
from ledger.reports.shape import Page, Report, Table

_SERIES = {"Cost": charts.BLUE, "Cost avoided (an estimate)": charts.GREY}
_BARS = 8
_REQUEST = ("request", "at_ms", "entity", "project", "reused_tokens", "cost", "currency")


def draw(visit: Visit) -> None:
    filters, within = visit.filters(), narrowed()
    with visit.controls.container(width=200):
        choices = {level: words(level).capitalize() for level in (*LEVELS, "request")}
        by = url.select("Split by", "by", choices, "entity")
    if by == "request":
        _requests(visit, filters, within)
        return
    report = spending(visit.reader, filters, [by], within)
    table = report.table("spend")
    draw_coverage(report.coverage)
    _where(visit, filters, within, by)
    figures = [each for each in report.figures if not each.detail and (each.value or each.kind != "tokens")]
    links = {"estimated_cost_avoided": url.link("value")}
    draw_figures(visit, figures if table.rows else [], links, to_spend(within, "request"))
    if not report.table("totals").detail:
        draw_table(visit, report.table("totals"))
    if len(table.rows) > 1:
        for code in sorted({row["currency"] for row in table.rows} - {None}):
            _bars(table, code)

    def line(row: Row) -> Within:
        one = {"entity": filters.entities[0]} if len(filters.entities) == 1 else {}
        return {**one, **within, **{level: row[level] for level in LEVELS if level in row}}

    deeper: Links = {
        "name": lambda row: to_spend(line(row), next_level(line(row))),
        "cost": lambda row: to_spend(line(row), "request"),
    }
    keys = filled(table, "unpriced_tokens", "requests", "tool_calls", "retries")
    draw_table(visit, table, keys=keys, links=deeper)
    draw_table(visit, report.table("meters"), keys=filled(report.table("meters"), "gb_hours"))
    draw_files(visit, report, "spend")
    draw_notes(report)


def _where(visit: Visit, filters: Filters, within: Within, by: str) -> None:
    """Says which line of spend this is, and leads out of it."""
    entity = filters.entities[0] if len(filters.entities) == 1 else within.get("entity")
    limit = visit.reader.viewer.entities
    if limit is not None and entity not in limit:
        entity = None  # Another entity's projects are not to be named by guessing at a link.
    named = []
    for level, name in within.items():
        key = level.removeprefix("segment_")
        told = name and visit.words(key, "text", {"entity": entity, key: name})
        named.append(f"{words(level)} {told}" if told else f"traffic with no {words(level)}")
    if named:
        lead(f"Narrowed to {' and '.join(named)}.")
    month = visit.month()
    links = {"Show all traffic": url.link("spend", {"by": by})} if within else {}
    if by != "request":
        links["List the requests"] = to_spend(within, "request")
    links[f"Statement for {month_in_words(month)}" if month else "Statements"] = url.link("statements")
    onward(visit, links)


def _requests(visit: Visit, filters: Filters, within: Within) -> None:
    def ask(reader: Reader, page: Page) -> Report:
        return cost_ledger(reader, filters, page, within)

    report = ask(visit.reader, page_of("requests"))
    table, segments = report.table("requests"), report.table("segments")
    draw_coverage(report.coverage)
    _where(visit, filters, within, "request")
    here = {name: url.values(name) for name in ("by", "only", "requests" + url.PAGE)}
    links: Links = {"cost": lambda row: url.link("spend", here | {"request": [row["request"]]})}
    if chosen := [row for row in segments.rows if row["request"] == url.value("request")]:
        keys = [key for key in filled(segments) if key != "request"]
        draw_table(visit, replace(segments, rows=chosen), title="The chosen request, by segment", keys=keys)
    draw_table(visit, table, keys=(*_REQUEST, "estimated_cost_avoided", "entry"), ask=ask, links=links)
    draw_notes(report, notes=["Each cost is that of a whole request, and opens its segments.", *report.notes])


def _bars(table: Table, code: str) -> None:
    rows = [row for row in table.rows if row["currency"] == code]
    markup.heading(f"The {_BARS} largest, in {code}" if len(rows) > _BARS else f"Cost and savings, in {code}")
    bars = [
        (row["name"], series, row[key])
        for row in rows[:_BARS]
        for series, key in zip(_SERIES, ("cost", "estimated_cost_avoided"), strict=True)
        if row[key] is not None
    ]
    draw_bars(bars, _SERIES, code, f"Cost and cost avoided, in {code}")


VIEW = View("spend", "Spend", "Finance", draw, order=1)
