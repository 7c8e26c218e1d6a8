"""The Spend page: cost and estimated savings by any level, down to each request's segments."""

from dataclasses import replace

from cacheledger.core.times import Period, to_datetime
from dashboards.components import charts, markup, url
from dashboards.components.bar_chart import draw_bars
from dashboards.components.downloads import draw_downloads
from dashboards.components.layout import Row, draw_links, draw_summary, format_month, visible_columns
from dashboards.components.money_trend import draw_money_trend, spend_over_time
from dashboards.components.page_context import PageContext
from dashboards.components.previous_period import earlier_figures
from dashboards.components.report import draw_coverage, draw_figures, draw_notes
from dashboards.components.spend_links import next_level, spend_filter_from_url, spend_link
from dashboards.components.tables import ColumnLinks, draw_table, requested_page
from dashboards.views import View
from ledger.analytics.costing.cost import SPEND_LEVELS
from ledger.analytics.reader import Filters
from ledger.reports.finance.spend_calendar import TIME_LEVELS
from ledger.reports.finance.spend_filter import SpendFilter
from ledger.reports.finance.spend_levels import SPLITS, level_label
from ledger.reports.finance.spend_rows import LATENCY
from ledger.reports.model import Report, Table

_SERIES = {"Cost": charts.BLUE, "Cost avoided (an estimate)": charts.GREY}
_BARS = 8
_REQUEST = ("request", "at_ms", "entity", "project", "reused_tokens", "cost", "currency")


def draw(context: PageContext) -> None:
    filters, within = context.filters(), spend_filter_from_url()
    with context.controls.container(width=200):
        choices = {level: level_label(level).capitalize() for level in (*SPLITS, "request")}
        by = url.select("Split by", "by", choices, "entity")
    if by == "request":
        _draw_requests(context, filters, within)
        return

    def spend(filters: Filters, by: str = "entity") -> Report:
        return context.report("spend", filters=filters, by=[by], within=within, zone=context.zone.key)

    report = spend(filters, by)
    table = report.table("spend")
    draw_coverage(report.coverage)
    _draw_filter_summary(context, report, within, by)
    figures = [each for each in report.figures if not each.detail and (each.value or each.kind != "tokens")]
    links = {"estimated_cost_avoided": url.link("value"), "closed_cost": url.link("statements")}
    earlier = earlier_figures(context, filters, lambda then: spend(then).figures)
    known = figures if table.rows else [each for each in figures if each.value is not None]
    draw_figures(context, known, links, spend_link(within, "request"), earlier)
    for closed in (each for each in report.tables if each.key == "closed"):
        draw_table(context, closed)
    if not report.table("totals").detail:
        draw_table(context, report.table("totals"))
    if table.rows:
        draw_money_trend(
            "Cost", table.rows if by in TIME_LEVELS else spend_over_time(context, filters, within), "cost"
        )
    if len(table.rows) > 1 and by not in TIME_LEVELS:
        for code in sorted({row["currency"] for row in table.rows} - {None}):
            _draw_largest(table, code)

    def traffic_of(row: Row) -> SpendFilter:
        one = {"entity": filters.entities[0]} if len(filters.entities) == 1 else {}
        return {**one, **within, **{level: row[level] for level in SPEND_LEVELS if level in row}}

    drilldown_links: ColumnLinks = {
        "name": lambda row: spend_link(
            traffic_of(row), next_level(traffic_of(row)), _period_of(row, filters, context)
        ),
        "cost": lambda row: spend_link(traffic_of(row), "request", _period_of(row, filters, context)),
    }
    keys = visible_columns(table, "unpriced_tokens", "requests", "tool_calls", "retries", LATENCY.key)
    draw_table(context, table, keys=keys, links=drilldown_links)
    draw_table(context, report.table("meters"), keys=visible_columns(report.table("meters"), "gb_hours"))
    draw_downloads(context, report, "spend")
    draw_notes(report)


def _period_of(row: Row, filters: Filters, context: PageContext) -> dict[str, str]:
    """The URL's period for a row of one day or month. Of a month, it keeps only the days that are chosen."""
    if "day" in row:
        return {"period": "days", "from": row["day"], "until": row["day"]}
    if "month" not in row:
        return {}
    month = Period.month(row["month"], context.zone)
    start, end = max(month.start, filters.period.start), min(month.end, filters.period.end)
    if Period(start, end) == month:
        return {"period": row["month"]}
    first, last = (to_datetime(at, context.zone).date().isoformat() for at in (start, end - 1))
    return {"period": "days", "from": first, "until": last}


def _draw_filter_summary(context: PageContext, report: Report, within: SpendFilter, by: str) -> None:
    """Says which traffic the page is narrowed to, and links to wider and related views."""
    if named := [f"{label.lower()} {name}" for label, name in report.subject.items()]:
        draw_summary(f"Narrowed to {' and '.join(named)}. Every figure and file here covers only that.")
    month = context.month()
    links = {"Show all traffic": url.link("spend", {"by": by})} if within else {}
    if by != "request":
        links["List the requests"] = spend_link(within, "request")
    links[f"Statement for {format_month(month)}" if month else "Statements"] = url.link("statements")
    draw_links(context, links)


def _draw_requests(context: PageContext, filters: Filters, within: SpendFilter) -> None:
    ask = context.page_loader("costs", filters=filters, within=within)
    report = ask(context.reader, requested_page("requests"))
    table, segments = report.table("requests"), report.table("segments")
    draw_coverage(report.coverage)
    _draw_filter_summary(context, report, within, "request")
    here = {name: url.values(name) for name in ("by", "only", "requests" + url.PAGE_SUFFIX)}
    links: ColumnLinks = {"cost": lambda row: url.link("spend", here | {"request": [row["request"]]})}
    if chosen := [row for row in segments.rows if row["request"] == url.value("request")]:
        keys = [key for key in visible_columns(segments) if key != "request"]
        draw_table(
            context, replace(segments, rows=chosen), title="The chosen request, part by part", keys=keys
        )
    draw_table(context, table, keys=(*_REQUEST, "estimated_cost_avoided"), ask=ask, links=links)
    draw_downloads(context, report, "request-costs")
    draw_notes(report, notes=["Each cost is that of a whole request, and opens its parts.", *report.notes])


def _draw_largest(table: Table, code: str) -> None:
    rows = [row for row in table.rows if row["currency"] == code]
    markup.heading(f"The {_BARS} largest, in {code}" if len(rows) > _BARS else f"Cost and savings, in {code}")
    bars = [
        (row["name"], series, row[key])
        for row in rows[:_BARS]
        for series, key in zip(_SERIES, ("cost", "estimated_cost_avoided"), strict=True)
        if row[key] is not None
    ]
    draw_bars(bars, _SERIES, code, f"Cost and cost avoided, in {code}")


VIEW = View("spend", "Spend", "Finance", draw, order=1, reports=("spend", "costs"))
