"""The Budgets page: a month's spend against each budget, its burn-down and alerts, and their editor."""

from dataclasses import replace
from datetime import date, timedelta

import streamlit as st

from cacheledger.core.money.budgets import BudgetTarget
from dashboards.components import charts, markup, url
from dashboards.components.downloads import draw_downloads
from dashboards.components.layout import (
    Row,
    draw_links,
    draw_summary,
    draw_tabs,
    format_day,
    format_month,
    visible_columns,
)
from dashboards.components.money_trend import figures_of_month_before
from dashboards.components.page_context import PageContext
from dashboards.components.report import draw_coverage, draw_figures, draw_notes
from dashboards.components.spend_links import next_level, spend_link
from dashboards.components.tables import ColumnLinks, draw_csv_download, draw_table
from dashboards.finance_forms.actions import draw_last_outcome
from dashboards.finance_forms.alert_resend import draw_resend_form
from dashboards.finance_forms.sheet_editor import draw_sheet_editor
from dashboards.views import View
from ingest.importers.sheets.kinds import BUDGETS
from ledger.reports.finance.budgets import KILL_SWITCH_NOTE
from ledger.reports.finance.spend_filter import SpendFilter
from ledger.reports.model import Report

_TABS = {"status": "Spend against budget", "edit": "Set budgets"}
_SERIES = {"Remaining": charts.BLUE, "At an even pace": charts.GREY, "Forecast (estimate)": charts.RED}


def draw(context: PageContext) -> None:
    tabs = list(_TABS.items())
    if draw_tabs("Show", "show", dict(tabs if context.reader.boots else tabs[::-1])) == "edit":
        draw_sheet_editor(context, BUDGETS, "budget-list", "budget-history")
    else:
        _draw_status(context)


def _draw_status(context: PageContext) -> None:
    months = context.months()
    chooser = context.controls.container(width=240)
    filters = context.filters(period=False, zone=False)
    month = url.value("month") or context.month()
    report = context.report("budget-status", filters=filters, month=month)
    with chooser:
        shown = report.value("month")
        url.select("Month", "month", months | {shown: format_month(shown)}, shown)
    draw_coverage(report.coverage)
    table = report.table("budgets")
    if any(row["budget"] is not None for row in table.rows):
        counts = [figure for figure in report.figures if figure.kind == "count"]
        earlier = figures_of_month_before(
            context, shown, lambda before: context.report("budget-status", filters=filters, month=before)
        )
        draw_figures(context, counts, behind="#budgets-rows", earlier=earlier)
    with st.container(key="burn-down"):
        _draw_burn_down(context, report)
    charted = {row["line"] for row in report.table("burn_down").rows}

    def burn_down_of(row: Row) -> str | None:
        chosen = {"month": shown, "budget": _budget_key(row)}
        return url.link("budgets", chosen) if row["line"] in charted else None

    title = report.title
    keys = visible_columns(table, "unpriced_tokens", "estimated_total", "estimated_run_out")
    periods = {(row["period"], row["time_zone"]) for row in table.rows}
    if len(periods) == 1:
        keys = [key for key in keys if key not in ("period", "time_zone")]
        title += ", each for a {} in {}".format(*periods.pop())
    links: ColumnLinks = {"name": burn_down_of, "spent": _spend_link}
    draw_table(context, table, title=title, keys=keys, links=links)
    for note in report.notes:
        if KILL_SWITCH_NOTE in note:
            markup.notice("info", note)
        else:
            markup.remark(note)
    fired = context.report("budget-alerts", filters=filters)
    draw_downloads(context, replace(report, tables=[table]), "budgets")  # The days have their own files.
    _draw_alerts(context, fired)
    draw_notes(report, fired, notes=fired.notes)


def _draw_alerts(context: PageContext, fired: Report) -> None:
    draw_table(context, fired.table("alerts"))
    if fired.value("failed") and context.principal.has_right("finance", None):
        draw_resend_form(context)
    draw_last_outcome("alerts")


def _traffic_of(row: Row) -> SpendFilter:
    """A row with no budget is one project, or an entity's traffic with no project."""
    if row["budget"] is None:
        return {"entity": row["entity"], "project": row["project"]}
    return {level: row[level] for level in BudgetTarget.__struct_fields__ if row[level] is not None}


def _spend_link(row: Row, day: str | None = None) -> str:
    """Links to the Spend page in the budget's own period and time zone, so that the two pages agree."""
    within = _traffic_of(row)
    period = {"period": "days", "from": day or row["first_day"], "until": day or row["counted_until"]}
    if row["period"] == "month" and not day:
        period = {"period": row["first_day"][:7]}
    query: dict[str, object] = {**period, "zone": row["time_zone"]}
    if row["budget"] is not None:
        query["entity"] = []  # A budget's spend is whole, whichever entities are chosen.
    return spend_link(within, "request" if day else next_level(within), query)


def _status_sentence(row: Row) -> str:
    unit, left = row["unit"], row["remaining"]
    spent = f"{row['spent']:,} of {row['budget']:,} {unit}"
    if row["lower_bound"]:
        spent = f"at least {spent}"
    text = f"{row['name']} has spent {spent}, " + (
        f"{-left:,} too much." if left < 0 else f"and has {left:,} left."
    )
    if row["estimated_total"] is not None:
        text += f" At its recent pace it would end the {row['period']} at {row['estimated_total']:,} {unit}"
        out = row["estimated_run_out"]
        text += f", and run out on {format_day(out)}." if out else "."
    return text


def _draw_burn_down(context: PageContext, report: Report) -> None:
    """Draws the chosen budget's chart. The default is the budget in the worst state."""
    days = report.table("burn_down")
    measured = {row["line"] for row in days.rows}
    lines = {_budget_key(row): row for row in report.table("budgets").rows if row["line"] in measured}
    if not lines:
        return
    markup.heading("What is left of a budget, day by day")
    labels = {key: f"{row['name']} ({row['unit']} a {row['period']})" for key, row in lines.items()}
    chosen = lines.get(url.select("Budget", "budget", labels, next(iter(lines))))
    if chosen is None:
        markup.remark("That budget is not measured in this month. Choose another.")
        return
    own = [row for row in days.rows if row["line"] == chosen["line"]]
    draw_summary(_status_sentence(chosen))
    links = {"See the spend behind it": _spend_link(chosen)}
    if (peak := max(own, key=lambda row: row["spent"]))["spent"] > 0:
        text = f"{format_day(peak['day'])} ({peak['spent']:,} {chosen['unit']})"
        links[f"The costliest day: {text}"] = _spend_link(chosen, peak["day"])
    draw_links(context, links)
    # A day's figure is what is left when it ends, so both lines start full on the eve of the period.
    eve, amount = str(date.fromisoformat(chosen["first_day"]) - timedelta(1)), chosen["budget"]
    actual = [(row["day"], row["remaining"]) for row in own]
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
        "color": charts.series_encoding(colours),
        "strokeDash": {"field": "series", "scale": dashes, "legend": None},
        "tooltip": {"field": "words"},
    }
    spent = {"mark": {"type": "rule", "color": charts.GREY}, "encoding": {"y": {"datum": 0}}}
    burning = {"mark": {"type": "line", "strokeWidth": 2.5}, "encoding": encoding}
    charts.draw_chart(rows, {"layer": [burning, spent]}, "Burn-down")
    draw_csv_download(context, days, "burn-down", label="Every budget, by day")


def _budget_key(row: Row) -> str:
    return f"{row['name']}, {row['unit']}, {row['period']}"


_REPORTS = ("budget-status", "budget-alerts", "budget-list", "budget-history")
VIEW = View("budgets", "Budgets", "Finance", draw, reports=_REPORTS, needs_events=False)
