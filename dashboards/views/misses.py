"""The "Why it missed" page: the causes of cache misses, and the hit rate by project and over time."""

from functools import partial

from cacheledger.core.times import DAY_MS
from dashboards.components import charts, markup, url
from dashboards.components.downloads import draw_downloads
from dashboards.components.layout import Row, draw_links, draw_summary
from dashboards.components.miss_advice import advice_links
from dashboards.components.page_context import PageContext
from dashboards.components.previous_period import earlier_figures
from dashboards.components.project_filter import (
    choose_project,
    link_to_project,
    link_with_project,
    project_name,
)
from dashboards.components.report import draw_coverage, draw_figures, draw_notes
from dashboards.components.tables import ColumnLinks, draw_csv_download, draw_table, requested_page
from dashboards.components.wall_clock import wall_clock_ms
from dashboards.views import View
from ledger.analytics.reader import Filters
from ledger.reports.engineering.conclusions import largest_avoidable_cause, worst_project
from ledger.reports.engineering.miss_causes import CAUSE_DESCRIPTIONS
from ledger.reports.model import Report

_DAY_AXIS_FROM_MS = 14 * DAY_MS
_CLOCK_AXIS = {"format": "%-d %b %H:%M", "labelOverlap": True, "tickCount": 6}
_RATE = "Hit rate"
_MEANINGS = {str(cause): meaning for cause, meaning in CAUSE_DESCRIPTIONS.items()}
_MARKS = {
    "release": "Release or restart",
    "restart": "Release or restart",
    "policy": "Policy change",
    "flush": "Flush or purge",
    "purge": "Flush or purge",
}
_COLOURS = {
    _RATE: charts.BLUE,
    _MARKS["release"]: charts.GREY,
    _MARKS["policy"]: charts.GREEN,
    _MARKS["flush"]: charts.RED,
}


def draw(context: PageContext) -> None:
    filters = context.filters()
    project = choose_project(context, filters)
    if cause := url.value("cause"):
        _draw_missed_requests(context, filters, project, cause)
        return
    report = context.report("misses", filters=filters, project=project)
    draw_coverage(report.coverage)
    _draw_conclusions(context, report)
    earlier = earlier_figures(
        context, filters, lambda then: context.report("hit-rate", filters=then, project=project).figures
    )
    figures = [figure for figure in report.figures if not figure.detail]
    draw_figures(context, figures, {"uncached_tokens": "#causes-rows"}, link_with_project("lineage"), earlier)
    if report.table("timeline").rows:
        _draw_timeline(context, report)
    if not project:
        links: ColumnLinks = {"project": partial(link_to_project, "misses"), "cause": _project_cause_link}
        draw_table(context, report.table("projects"), links=links)
    draw_table(context, report.table("causes"), links={"cause": _cause_link, "requests": _cause_link})
    if report.table("details").rows:
        draw_table(context, report.table("details"), links={"cause": _cause_link})
    draw_table(context, report.table("marks"))
    draw_downloads(context, report, "misses")
    draw_notes(report)


def _draw_conclusions(context: PageContext, report: Report) -> None:
    if worst := worst_project(report):
        name = context.anchor(project_name(context, worst), link_to_project("misses", worst))
        draw_summary("The project with the lowest hit rate is ", name, f", at {worst['hit_rate']:.1%}.")
    if cause := largest_avoidable_cause(report):
        draw_summary(
            f"The largest cause that you can do something about has {cause['share']:.1%} of the uncached "
            f"tokens. {cause['why']}"
        )
        draw_links(
            context,
            {"See those requests": _cause_link(cause), **advice_links(cause["cause"], lambda: report)},
        )


def _cause_link(row: Row) -> str:
    return link_with_project("misses", {"cause": row["cause"]})


def _project_cause_link(row: Row) -> str | None:
    return link_to_project("misses", row, {"cause": row["cause"]}) if row["cause"] else None


def _draw_missed_requests(context: PageContext, filters: Filters, project: str | None, cause: str) -> None:
    load = context.page_loader("missed-requests", filters=filters, cause=cause, project=project)
    report = load(context.reader, requested_page("requests"))
    table = report.table("requests")
    draw_coverage(report.coverage)
    draw_summary(f"{context.words('cause', 'text', {'cause': cause})}. {_MEANINGS[cause]}")
    links = {"Back to every cause": link_with_project("misses")}
    if table.total_rows:
        links |= advice_links(cause, lambda: context.report("misses", filters=filters, project=project))
    draw_links(context, links)
    draw_table(context, table, ask=load, links={"project": partial(link_to_project, "misses")})
    draw_notes(report)


def _draw_timeline(context: PageContext, report: Report) -> None:
    steps = report.table("timeline").rows
    first, last = steps[0]["from_ms"], steps[-1]["from_ms"] + report.value("step_ms")
    rows = [
        {
            "at": wall_clock_ms(context, row["from_ms"]),
            "rate": row["hit_rate"],
            "series": _RATE,
            "words": f"{row['hit_rate']:.1%} from {context.time(row['from_ms'])} {context.zone.key}",
        }
        for row in steps
        if row["hit_rate"] is not None
    ]
    rows += [
        {
            "at": wall_clock_ms(context, row["at_ms"]),
            "series": _MARKS[row["kind"]],
            "words": f"{row['kind']}: {row['what']}",
        }
        for row in report.table("marks").rows
        if first <= row["at_ms"] < last
    ]
    axis = charts.DAY_AXIS if last - first > _DAY_AXIS_FROM_MS else _CLOCK_AXIS
    shared = {
        "x": charts.DAY | {"field": "at", "title": f"Time ({context.zone.key})", "axis": axis},
        "color": charts.series_encoding(_COLOURS),
        "tooltip": {"field": "words"},
    }
    rate = {"field": "rate", "type": "quantitative", "title": _RATE, "scale": {"domain": [0, 1]}}
    line = {
        "transform": [{"filter": {"field": "series", "equal": _RATE}}],
        "mark": {"type": "line", "point": True},
        "encoding": shared | {"y": rate | {"axis": {"format": "%"}}},
    }
    marks = {
        "transform": [{"filter": {"not": {"field": "series", "equal": _RATE}}}],
        "mark": {"type": "rule", "strokeDash": [5, 3], "strokeWidth": 2},
        "encoding": shared,
    }
    markup.heading("Hit rate over time")
    charts.draw_chart(rows, {"layer": [marks, line]}, "Hit rate over time")
    draw_csv_download(context, report.table("timeline"), "timeline")


VIEW = View(
    "misses", "Why it missed", "Engineering", draw, order=1, reports=("misses", "hit-rate", "missed-requests")
)
