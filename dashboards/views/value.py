"""Whether caching pays on each route, and the calculators."""

import streamlit as st

from dashboards.parts import charts, markup, url
from dashboards.parts.bars import draw_bars
from dashboards.parts.files import draw_files
from dashboards.parts.report import draw_coverage, draw_figures, draw_notes
from dashboards.parts.spend_links import to_spend
from dashboards.parts.story import lead, section
from dashboards.parts.tables import draw_table
from dashboards.parts.visit import Visit
from dashboards.views import View
from ledger.core.errors import BadInput
from ledger.core.money.calculators import FIELDS
from ledger.reading.reader import Filters
from ledger.reports.finance.calculations import CALCULATORS, calculation
from ledger.reports.finance.value import caching_value
from ledger.reports.shape import Report

_SECTIONS = {"traffic": "On your traffic", "calculators": "Calculators"}
_AVOIDED, _PAID = "Cost avoided (an estimate)", "Write premium and storage"
_BARS = 8


def draw(visit: Visit) -> None:
    if section("Show", "show", _SECTIONS) == "calculators":
        _calculator(visit)
    else:
        _traffic(visit, visit.filters())


def _traffic(visit: Visit, filters: Filters) -> None:
    report = caching_value(visit.reader, filters)
    routes = report.table("routes")
    draw_coverage(report.coverage)
    if verdict := _verdict(report):
        lead(verdict)
    figures = [figure for figure in report.figures if not figure.detail]
    draw_figures(visit, figures, {"never_read_share": "#routes-rows"}, to_spend({}, "route"))
    if not report.table("totals").detail:
        draw_table(visit, report.table("totals"))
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
            bars, {_AVOIDED: charts.BLUE, _PAID: charts.RED}, code, f"Saved and paid by route, in {code}"
        )
    draw_table(visit, routes, links={"route": lambda row: to_spend({"route": row["route"]}, "entity")})
    draw_files(visit, report, "value")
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
    return "By this estimate, caching saves at least what it costs on every priced route." if known else ""


def _calculator(visit: Visit) -> None:
    with st.container(width=320):
        titles = {name: title for name, (title, _, _) in CALCULATORS.items()}
        name = url.select("Work out", "calculator", titles, "memory")
    if name not in FIELDS:
        markup.remark("There is no such calculator. Choose another.")
        return
    texts = {}
    with st.container(horizontal=True, key="fields"):
        for field in FIELDS[name]:
            with st.container(width=230):
                texts[field.key] = url.text(field.label, field.key, field.default)
    try:
        answer = calculation(visit.reader, name, texts)
    except BadInput as error:
        markup.notice("warning", markup.sentence(str(error)))
        return
    draw_figures(visit, [figure for figure in answer.figures if not figure.detail])
    markup.remark(f"An empty field has the value shown in grey. {answer.notes[0]}")


VIEW = View("value", "Value of caching", "Finance", draw, order=2)
