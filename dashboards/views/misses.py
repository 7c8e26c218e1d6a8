"""Why tokens missed the cache, and what moved the hit rate."""

from dashboards.parts import charts, markup, url
from dashboards.parts.files import draw_files
from dashboards.parts.report import draw_coverage, draw_figures, draw_notes
from dashboards.parts.story import Row, lead, onward
from dashboards.parts.tables import download, draw_table, page_of
from dashboards.parts.visit import Visit
from dashboards.views import View
from ledger.core.times import DAY_MS
from ledger.reading.reader import Filters, Reader
from ledger.reports.engineering.behind import missed_requests
from ledger.reports.engineering.miss_causes import MEANINGS
from ledger.reports.engineering.misses import misses
from ledger.reports.shape import Page, Report

_DAYS_FROM_MS = 14 * DAY_MS
_CLOCK_AXIS = {"format": "%-d %b %H:%M", "labelOverlap": True, "tickCount": 6}
_RATE = "Hit rate"
_MEANINGS = {str(cause): meaning for cause, meaning in MEANINGS.items()}
_UNAVOIDABLE = ("first_seen", "last_token", "page_rounding", "log_probabilities", "unknown")
_REMEDIES = {
    "changed_prefix": ("Find the cache-busters", "busters"),
    "evicted": ("See who evicted whom", "neighbours"),
    "reuse_key_changed": ("See the engines' contracts", "engines"),
    "kill_switch": ("See the switches", "controls"),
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
    _MARKS["policy"]: "#009e73",
    _MARKS["flush"]: charts.RED,
}


def draw(visit: Visit) -> None:
    filters = visit.filters()
    if cause := url.value("cause"):
        _requests(visit, filters, cause)
        return
    report = misses(visit.reader, filters)
    causes = report.table("causes")
    draw_coverage(report.coverage)
    if worst := next((row for row in causes.rows if row["cause"] not in _UNAVOIDABLE), None):
        lead(
            f"The largest cause that you can act on has {worst['share']:.1%} of the uncached tokens. "
            f"{worst['why']}"
        )
        onward(visit, {"See those requests": _requests_of(worst), **_remedy(worst["cause"])})
    figures = [figure for figure in report.figures if not figure.detail]
    draw_figures(visit, figures, {"uncached_tokens": "#causes-rows"}, url.link("lineage"))
    draw_table(visit, causes, links={"cause": _requests_of, "requests": _requests_of})
    if report.table("timeline").rows:
        _timeline(visit, report)
    draw_table(visit, report.table("marks"))
    if report.table("details").rows:
        draw_table(visit, report.table("details"), links={"cause": _requests_of})
    draw_files(visit, report, "misses")
    draw_notes(report)


def _requests_of(row: Row) -> str:
    return url.link("misses", {"cause": row["cause"]})


def _remedy(cause: str) -> dict[str, str]:
    return {_REMEDIES[cause][0]: url.link(_REMEDIES[cause][1])} if cause in _REMEDIES else {}


def _requests(visit: Visit, filters: Filters, cause: str) -> None:
    def ask(reader: Reader, page: Page) -> Report:
        return missed_requests(reader, cause, filters, page)

    report = ask(visit.reader, page_of("requests"))
    draw_coverage(report.coverage)
    lead(f"{visit.words('cause', 'text', {'cause': cause})}. {_MEANINGS[cause]}")
    onward(visit, {"Back to every cause": url.link("misses"), **_remedy(cause)})
    draw_table(visit, report.table("requests"), ask=ask)
    draw_notes(report)


def _timeline(visit: Visit, report: Report) -> None:
    steps = report.table("timeline").rows
    first, last = steps[0]["from_ms"], steps[-1]["from_ms"] + report.value("step_ms")
    rows = [
        {
            "at": row["from_ms"],
            "rate": row["hit_rate"],
            "series": _RATE,
            "words": f"{row['hit_rate']:.1%} from {visit.time(row['from_ms'])} {visit.zone.key}",
        }
        for row in steps
        if row["hit_rate"] is not None
    ]
    rows += [
        {"at": row["at_ms"], "series": _MARKS[row["kind"]], "words": f"{row['kind']}: {row['what']}"}
        for row in report.table("marks").rows
        if first <= row["at_ms"] < last
    ]
    axis = charts.DAY_AXIS if last - first > _DAYS_FROM_MS else _CLOCK_AXIS
    shared = {
        "x": charts.DAY | {"field": "at", "title": "Time (UTC)", "axis": axis},
        "color": charts.series(_COLOURS),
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
    download(visit, report.table("timeline"), "timeline")


VIEW = View("misses", "Why it missed", "Engineering", draw, order=1)
