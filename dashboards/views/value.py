"""The Value of caching page: whether caching pays on each route, and the calculators."""

import streamlit as st

from cacheledger.core.errors import BadInput
from cacheledger.core.money.calculators import CALCULATOR_FIELDS
from dashboards.components import charts, markup, url
from dashboards.components.bar_chart import draw_bars
from dashboards.components.downloads import draw_downloads
from dashboards.components.layout import draw_summary, draw_tabs
from dashboards.components.money_trend import draw_money_trend, spend_over_time
from dashboards.components.page_context import PageContext
from dashboards.components.previous_period import earlier_figures
from dashboards.components.report import draw_coverage, draw_figures, draw_notes
from dashboards.components.spend_links import spend_link
from dashboards.components.tables import draw_table
from dashboards.views import View
from ledger.analytics.reader import Filters
from ledger.reports.finance.calculators import CALCULATORS
from ledger.reports.model import Report

_SECTIONS = {"traffic": "On your traffic", "calculators": "Calculators"}
_AVOIDED, _PAID = "Cost avoided (an estimate)", "Caching surcharge and storage"
_BARS = 8


def draw(context: PageContext) -> None:
    if draw_tabs("Show", "show", _SECTIONS) == "calculators":
        _draw_calculator(context)
    else:
        _draw_traffic(context, context.filters())


def _draw_traffic(context: PageContext, filters: Filters) -> None:
    report = context.report("value", filters=filters)
    routes = report.table("routes")
    draw_coverage(report.coverage)
    if verdict := _verdict(report):
        draw_summary(verdict)
    figures = [figure for figure in report.figures if not figure.detail]
    links = {"never_read_share": "#routes-rows", "estimated_isolation_cost": url.link("misses")}
    earlier = earlier_figures(context, filters, lambda then: context.report("value", filters=then).figures)
    draw_figures(context, figures, links, spend_link({}, "route"), earlier)
    if routes.rows:
        draw_money_trend(
            "Estimated cost avoided", spend_over_time(context, filters, {}), "estimated_cost_avoided"
        )
    if not report.table("totals").detail:
        draw_table(context, report.table("totals"))
    priced = [row for row in routes.rows if row["estimated_cost_avoided"] is not None]
    for code in sorted({row["currency"] for row in priced}):
        own = [row for row in priced if row["currency"] == code]
        bars = [
            (row["route"], series, amount)
            for row in sorted(own, key=lambda row: -row["estimated_cost_avoided"])[:_BARS]
            for series, amount in (
                (_AVOIDED, row["estimated_cost_avoided"]),
                (_PAID, row["write_premium"] + row["storage_cost"]),
            )
        ]
        markup.heading(f"What caching saved and cost, in {code}")
        draw_bars(
            bars, {_AVOIDED: charts.BLUE, _PAID: charts.RED}, code, f"Saved and paid by service, in {code}"
        )
    draw_table(context, routes, links={"route": lambda row: spend_link({"route": row["route"]}, "entity")})
    draw_downloads(context, report, "value")
    draw_notes(report)


def _verdict(report: Report) -> str:
    known = [row for row in report.table("routes").rows if row["estimated_net_benefit"] is not None]
    losing = [
        f"{row['route']} ({row['estimated_net_benefit']:,} {row['currency']})"
        for row in known
        if row["estimated_net_benefit"] < 0
    ]
    if losing:
        return f"By this estimate, caching costs more than it saves on {', '.join(losing)}."
    return "By this estimate, caching saves at least what it costs on every priced service." if known else ""


def _draw_calculator(context: PageContext) -> None:
    with st.container(width=320):
        titles = {name: title for name, (title, _, _) in CALCULATORS.items()}
        name = url.select("Work out", "calculator", titles, "memory")
    if name not in CALCULATOR_FIELDS:
        markup.remark("There is no such calculator. Choose another.")
        return
    texts = {}
    with st.container(horizontal=True, key="fields"):
        for field in CALCULATOR_FIELDS[name]:
            with st.container(width=230):
                texts[field.key] = url.text_input(field.label, field.key, field.default)
    try:
        answer = context.report(f"calculate-{name}", **texts)
    except BadInput as error:
        markup.notice("warning", markup.sentence(str(error)))
        return
    draw_figures(context, [figure for figure in answer.figures if not figure.detail])
    markup.remark(f"An empty field has the value shown in grey. {answer.notes[0]}")


VIEW = View(
    "value",
    "Value of caching",
    "Finance",
    draw,
    order=2,
    reports=("value", *(f"calculate-{name}" for name in CALCULATOR_FIELDS)),
)
