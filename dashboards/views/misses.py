"""Why tokens missed the cache, and what moved the hit rate."""

from dashboards.parts import charts, markup
from dashboards.parts.files import draw_files
from dashboards.parts.report import draw_coverage, draw_figures, draw_notes
from dashboards.parts.tables import draw_table
from dashboards.parts.visit import Visit
from dashboards.views import View
from ledger.core.times import DAY_MS
from ledger.reports.engineering.misses import misses
from ledger.reports.shape import Report

_DAYS_FROM_MS = 14 * DAY_MS
_CLOCK_AXIS = {"format": "%-d %b %H:%M", "labelOverlap": True, "tickCount": 6}
_RATE = "Hit rate"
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
    report = misses(visit.reader, visit.filters())
    draw_coverage(report.coverage)
    draw_figures(visit, [figure for figure in report.figures if not figure.detail])
    draw_files(visit, report, "misses")
    draw_table(visit, report.table("causes"))
    if report.table("timeline").rows:
        _timeline(visit, report)
    draw_table(visit, report.table("marks"))
    draw_table(visit, report.table("details"))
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


VIEW = View("misses", "Why it missed", "Engineering", draw, order=5)
