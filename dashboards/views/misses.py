"""The "Why it missed" page: the causes of cache misses, and the hit rate over time."""

from cacheledger.core.times import DAY_MS
from dashboards.components import charts, markup, url
from dashboards.components.downloads import draw_downloads
from dashboards.components.layout import Row, draw_links, draw_summary
from dashboards.components.page_context import PageContext
from dashboards.components.report import draw_coverage, draw_figures, draw_notes
from dashboards.components.tables import draw_csv_download, draw_table, requested_page
from dashboards.views import View
from ledger.analytics.reader import Filters
from ledger.reports.engineering.conclusions import largest_avoidable_cause
from ledger.reports.engineering.miss_causes import CAUSE_DESCRIPTIONS
from ledger.reports.model import Report

_DAY_AXIS_FROM_MS = 14 * DAY_MS
_CLOCK_AXIS = {"format": "%-d %b %H:%M", "labelOverlap": True, "tickCount": 6}
_RATE = "Hit rate"
_MEANINGS = {str(cause): meaning for cause, meaning in CAUSE_DESCRIPTIONS.items()}
_REMEDIES = {
    "changed_prefix": ("Find the cache-busters", "busters"),
    "evicted": ("See who evicted whom", "neighbours"),
    "reuse_key_changed": ("See the engines' contracts", "engines"),
    "kill_switch": ("See the kill switches", "controls"),
    "flushed": ("See the purges", "controls"),
    "out_of_scope": ("Try another way of sharing", "what-if"),
}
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
    if cause := url.value("cause"):
        _draw_missed_requests(context, filters, cause)
        return
    report = context.report("misses", filters=filters)
    causes = report.table("causes")
    draw_coverage(report.coverage)
    if worst := largest_avoidable_cause(report):
        draw_summary(
            f"The largest cause that you can act on has {worst['share']:.1%} of the uncached tokens. "
            f"{worst['why']}"
        )
        draw_links(context, {"See those requests": _cause_link(worst), **_remedy_link(worst["cause"])})
    figures = [figure for figure in report.figures if not figure.detail]
    draw_figures(context, figures, {"uncached_tokens": "#causes-rows"}, url.link("lineage"))
    draw_table(context, causes, links={"cause": _cause_link, "requests": _cause_link})
    if report.table("timeline").rows:
        _draw_timeline(context, report)
    draw_table(context, report.table("marks"))
    if report.table("details").rows:
        draw_table(context, report.table("details"), links={"cause": _cause_link})
    draw_downloads(context, report, "misses")
    draw_notes(report)


def _cause_link(row: Row) -> str:
    return url.link("misses", {"cause": row["cause"]})


def _remedy_link(cause: str) -> dict[str, str]:
    return {_REMEDIES[cause][0]: url.link(_REMEDIES[cause][1])} if cause in _REMEDIES else {}


def _draw_missed_requests(context: PageContext, filters: Filters, cause: str) -> None:
    load = context.page_loader("missed-requests", filters=filters, cause=cause)
    report = load(context.reader, requested_page("requests"))
    draw_coverage(report.coverage)
    draw_summary(f"{context.words('cause', 'text', {'cause': cause})}. {_MEANINGS[cause]}")
    draw_links(context, {"Back to every cause": url.link("misses"), **_remedy_link(cause)})
    draw_table(context, report.table("requests"), ask=load)
    draw_notes(report)


def _draw_timeline(context: PageContext, report: Report) -> None:
    steps = report.table("timeline").rows
    first, last = steps[0]["from_ms"], steps[-1]["from_ms"] + report.value("step_ms")
    rows = [
        {
            "at": row["from_ms"],
            "rate": row["hit_rate"],
            "series": _RATE,
            "words": f"{row['hit_rate']:.1%} from {context.time(row['from_ms'])} {context.zone.key}",
        }
        for row in steps
        if row["hit_rate"] is not None
    ]
    rows += [
        {"at": row["at_ms"], "series": _MARKS[row["kind"]], "words": f"{row['kind']}: {row['what']}"}
        for row in report.table("marks").rows
        if first <= row["at_ms"] < last
    ]
    axis = charts.DAY_AXIS if last - first > _DAY_AXIS_FROM_MS else _CLOCK_AXIS
    shared = {
        "x": charts.DAY | {"field": "at", "title": "Time (UTC)", "axis": axis},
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


VIEW = View("misses", "Why it missed", "Engineering", draw, order=1, reports=("misses", "missed-requests"))
