"""A month's spend against each budget, how it burns down, and the alerts."""

from collections.abc import Mapping
from datetime import date, timedelta
from typing import Any

from dashboards.parts import charts, markup, url
from dashboards.parts.report import draw_coverage, draw_figures, draw_notes
from dashboards.parts.tables import download, draw_table
from dashboards.parts.visit import Visit
from dashboards.views import View
from ledger.reports.finance.alerts import alerts
from ledger.reports.finance.budgets import KILL_SWITCH, budgets
from ledger.reports.shape import Report

_SERIES = {"Remaining": charts.BLUE, "At an even pace": charts.GREY, "Forecast (estimate)": charts.RED}


def draw(visit: Visit) -> None:
    months = visit.months()
    chooser = visit.controls.container(width=240)
    filters = visit.filters(period=False, zone=False)
    report = budgets(visit.reader, filters, url.value("month") or visit.month())
    with chooser:
        shown = report.value("month")
        url.select("Month", "month", months | {shown: f"{date.fromisoformat(f'{shown}-01'):%B %Y}"}, shown)
    draw_coverage(report.coverage)
    table = report.table("budgets")
    if any(row["budget"] is not None for row in table.rows):
        draw_figures(visit, [figure for figure in report.figures if figure.key != "month"])
    keys = [column.key for column in table.columns if not column.detail]
    for key in ("unpriced_tokens", "estimated_total", "estimated_run_out"):
        if not any(row[key] for row in table.rows):
            keys.remove(key)
    draw_table(visit, table, title=report.title, keys=keys)
    for note in report.notes:
        if KILL_SWITCH in note:
            markup.notice("info", note)
    _burn_down(visit, report)
    fired = alerts(visit.reader, filters)
    draw_table(visit, fired.table("alerts"))
    draw_notes(
        report, fired, notes=[*(note for note in report.notes if KILL_SWITCH not in note), *fired.notes]
    )


def _burn_down(visit: Visit, report: Report) -> None:
    days = report.table("burn_down")
    measured = {row["line"] for row in days.rows}
    lines = {_key(row): row for row in report.table("budgets").rows if row["line"] in measured}
    if not lines:
        return
    markup.heading("Burn-down")
    labels = {key: f"{row['name']} ({row['unit']} a {row['period']})" for key, row in lines.items()}
    chosen = lines.get(url.select("Budget", "budget", labels, next(iter(lines))))
    if chosen is None:
        markup.remark("That budget is not measured in this month. Choose another.")
        return
    # A day's figure is what is left when it ends, so both lines start full on the eve of the period.
    eve, amount = str(date.fromisoformat(chosen["first_day"]) - timedelta(1)), chosen["budget"]
    actual = [(row["day"], row["remaining"]) for row in days.rows if row["line"] == chosen["line"]]
    points = [[(eve, amount), *actual], [(eve, amount), (chosen["last_day"], 0)]]
    if chosen["estimated_total"] is not None:
        yesterday = points[0][-2]  # Today is not over.
        points.append([yesterday, (chosen["last_day"], amount - chosen["estimated_total"])])
    colours = dict(list(_SERIES.items())[: len(points)])
    rows = [
        {"series": name, "day": day, "left": float(left), "words": f"{left:,} {chosen['unit']} after {day}"}
        for name, each in zip(colours, points, strict=True)
        for day, left in each
    ]
    dashes = {"domain": list(colours), "range": [[1, 0], [6, 4], [2, 3]]}
    encoding = {
        "x": charts.DAY | {"title": f"End of day ({chosen['time_zone']})", "axis": charts.DAY_AXIS},
        "y": {"field": "left", "type": "quantitative", "title": f"Remaining ({chosen['unit']})"},
        "color": charts.series(colours),
        "strokeDash": {"field": "series", "scale": dashes, "legend": None},
        "tooltip": {"field": "words"},
    }
    charts.draw_chart(rows, {"mark": {"type": "line", "strokeWidth": 2.5}, "encoding": encoding}, "Burn-down")
    download(visit, days, "burn-down", label="Download every budget's days")


def _key(row: Mapping[str, Any]) -> str:
    return f"{row['name']}, {row['unit']}, {row['period']}"


VIEW = View("budgets", "Budgets", "Finance", draw)
