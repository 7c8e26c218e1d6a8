"""What another sharing mode or capacity would have done to the newest requests."""

import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import streamlit as st

from dashboards.parts import charts, markup, url
from dashboards.parts.files import draw_files
from dashboards.parts.report import draw_coverage, draw_figures, draw_notes
from dashboards.parts.tables import draw_table
from dashboards.parts.visit import Visit
from dashboards.views import View
from ledger.core.errors import BadInput
from ledger.reports.engineering.what_if.history import REQUESTS, what_if
from ledger.reports.shape import Page, Report

_KEPT_S = 60
_MEASURES = {"hit_rate": "Hit rate", "cost": "Cost", "out_of_scope_tokens": "Out-of-scope tokens"}
_COLOURS = {
    "global": charts.RED,
    "segment": charts.BLUE,
    "entity": "#009e73",
    "conversation": "#cc79a7",
    "observed": charts.GREY,
}


def draw(visit: Visit) -> None:
    report = _report(visit)
    draw_coverage(report.coverage)
    draw_figures(visit, [figure for figure in report.figures if not figure.detail])
    scenarios = report.table("scenarios")
    if scenarios.rows:
        markup.remark("Scenarios are estimates: the notes below say where they fall short or over.")
        with st.container(width=320):
            measure = url.select("Chart", "chart", _MEASURES, "hit_rate")
        _chart(scenarios.rows, measure if measure in _MEASURES else "hit_rate")
    draw_files(visit, report, "what-if")
    draw_table(visit, replace(scenarios, page=Page()))  # All on one page, to be compared.
    draw_notes(report)


def _report(visit: Visit) -> Report:
    """An answer stands for a minute, since a busy ledger redraws the page faster than it is worked out."""
    filters = visit.filters(zone=False)
    with visit.controls:
        sizes = _numbers(url.text("Capacities in tokens", "capacities", "50,000 200,000"))
        most = _numbers(url.text("Newest requests", "requests", f"{REQUESTS:,}")) or [REQUESTS]
    if len(most) > 1:
        raise BadInput("give one number of requests")
    asked = (url.shared(), sizes, most, visit.reader.viewer)
    kept: tuple[object, float, Report] | None = st.session_state.get("what-if")
    if kept is None or kept[0] != asked or time.monotonic() - kept[1] > _KEPT_S:
        with st.spinner("Serving the requests again"):
            report = what_if(visit.reader, filters, (), sizes, most[0])
        st.session_state["what-if"] = kept = (asked, time.monotonic(), report)
    return kept[2]


def _numbers(text: str) -> list[int]:
    words = [word.rstrip(",;") for word in text.split()]
    for word in words:
        if not re.fullmatch(r"[0-9]{1,13}|[0-9]{1,3}(,[0-9]{3}){1,4}", word):
            raise BadInput(f"{word!r} is not a whole number; put a space between numbers")
    return [int(word.replace(",", "")) for word in words]


def _chart(rows: Sequence[Mapping[str, Any]], measure: str) -> None:
    title = _MEASURES[measure]
    if measure == "cost":
        currency = rows[0]["currency"]
        if any(
            row["unpriced_tokens"] or row["other_currencies"] or row["currency"] != currency for row in rows
        ):
            markup.remark("Costs are charted only where every token is priced, in one currency.")
            return
        title = f"Cost in {currency}"
    points = [
        {"series": row["sharing"], "capacity": row["capacity"], "value": float(row[measure] or 0)}
        for row in rows
    ]
    form = {"hit_rate": ".1%", "cost": ",.2f"}.get(measure, ",d")
    order = list(dict.fromkeys(row["capacity"] for row in (*rows[1:], rows[0])))
    colour = charts.series(_COLOURS)
    colour["legend"] |= {"symbolType": "square"}
    value = {"field": "value", "type": "quantitative", "title": title}
    capacity = {"field": "capacity", "type": "ordinal", "title": "Capacity of each replica, in tokens"}
    shared = {
        "y": value | {"axis": {"format": form, "tickCount": 5}},
        "color": colour,
        "tooltip": [{"field": "series", "title": "Sharing"}, capacity, value | {"format": form}],
    }
    bars = {
        "transform": [{"filter": "datum.series != 'observed'"}],
        "mark": "bar",
        "encoding": shared
        | {
            "x": capacity | {"sort": order, "axis": {"labelAngle": 0}},
            "xOffset": {"field": "series", "sort": list(_COLOURS)},
        },
    }
    observed = {
        "transform": [{"filter": "datum.series == 'observed'"}],
        "mark": {"type": "rule", "strokeDash": [6, 4], "strokeWidth": 2},
        "encoding": shared,
    }
    about = f"{title} by capacity and sharing mode, with a line at what was observed"
    charts.draw_chart(points, {"layer": [bars, observed]}, about)


VIEW = View("what-if", "What if", "Engineering", draw, order=8)
