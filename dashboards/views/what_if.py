"""The What if page: the newest requests, simulated under other sharing modes and cache capacities."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from cacheledger.core.errors import BadInput
from dashboards.access import session
from dashboards.components import charts, markup, url
from dashboards.components.downloads import draw_downloads
from dashboards.components.layout import draw_summary, draw_tabs
from dashboards.components.on_demand import run_on_demand
from dashboards.components.page_context import PageContext
from dashboards.components.project_filter import choose_project, link_with_project
from dashboards.components.report import draw_coverage, draw_figures, draw_notes
from dashboards.components.tables import draw_table
from dashboards.views import View
from ledger.reports.catalogue.runner import run_report
from ledger.reports.engineering.what_if.history import compare_sharing
from ledger.reports.engineering.what_if.quantities import parse_counts
from ledger.reports.engineering.what_if.recorded_requests import DEFAULT_REQUESTS
from ledger.reports.engineering.what_if.scenarios import costs_are_comparable
from ledger.reports.model import Page, Report

_INTRODUCTION = (
    "Run the newest requests through a model of the cache, under each sharing mode and at several "
    "capacities, to compare hit rate, cost and out-of-scope reuse. It takes a few seconds."
)
_SHARING_LABELS = {
    "global": "Shared by everyone",
    "segment": "By each segment's scope",
    "entity": "Within an entity",
    "conversation": "Within a conversation",
    "observed": "Observed",
}
_MEASURES = {"hit_rate": "Hit rate", "cost": "Cost", "out_of_scope_tokens": "Out-of-scope tokens"}
_COLOURS = {
    "global": charts.RED,
    "segment": charts.BLUE,
    "entity": "#009e73",
    "conversation": "#cc79a7",
    "observed": charts.GREY,
}


def draw(context: PageContext) -> None:
    report, capacities = _run_from_inputs(context)
    if report is None:
        return
    draw_coverage(report.coverage)
    scenarios = report.table("scenarios")
    for answer in compare_sharing(scenarios.rows, capacities):
        draw_summary(answer)
    if scenarios.rows:
        markup.remark("These are estimates: the notes say why they may be too low or too high.")
    figures = [figure for figure in report.figures if not figure.detail]
    draw_figures(
        context, figures, {"observed_hit_rate": link_with_project("misses")}, link_with_project("lineage")
    )
    if scenarios.rows:
        _draw_chart(scenarios.rows, draw_tabs("Chart", "chart", _MEASURES))
    labelled_rows = [
        {**row, "sharing": _SHARING_LABELS[row["sharing"]], "capacity": row["capacity"].capitalize()}
        for row in scenarios.rows
    ]
    draw_table(
        context, replace(scenarios, rows=labelled_rows, page=Page())
    )  # All on one page, to be compared.
    draw_downloads(context, report, "what-if")
    draw_notes(report)


def _run_from_inputs(context: PageContext) -> tuple[Report | None, list[int]]:
    """Returns the report, once it has been run, and the capacities that were typed."""
    filters = context.filters(zone=False)
    project = choose_project(context, filters)
    with context.controls:
        sizes = url.text_input("Capacities in tokens", "capacities", "800k 1.5M")
        newest = url.text_input("Newest requests", "requests", f"{DEFAULT_REQUESTS:,}")
    capacities, counts = parse_counts(sizes), parse_counts(newest)
    if len(counts) > 1:
        raise BadInput("give one number of requests")
    arguments = {"capacities": capacities, "requests": counts[0] if counts else None, "project": project}
    run = partial(run_report, context.reader, session.principal(), "what-if", filters=filters, **arguments)
    return run_on_demand(context, filters, _INTRODUCTION, run, capacities, counts, project), capacities


def _draw_chart(rows: Sequence[Mapping[str, Any]], measure: str) -> None:
    title = _MEASURES[measure]
    if measure == "cost":
        if not costs_are_comparable(rows):
            markup.remark("Costs are charted only where every token is priced, in one currency.")
            return
        title = f"Cost in {rows[0]['currency']}"
    points = [
        {
            "series": _SHARING_LABELS[row["sharing"]],
            "capacity": row["capacity"].capitalize(),
            "value": float(row[measure] or 0),
        }
        for row in rows
    ]
    number_format = {"hit_rate": ".1%", "cost": ",.2f"}.get(measure, ",d")
    order = list(dict.fromkeys(row["capacity"].capitalize() for row in (*rows[1:], rows[0])))
    colour = charts.series_encoding({_SHARING_LABELS[key]: each for key, each in _COLOURS.items()})
    colour["legend"] |= {"symbolType": "square"}
    value = {"field": "value", "type": "quantitative", "title": title}
    capacity = {"field": "capacity", "type": "ordinal", "title": "Capacity of each server, in tokens"}
    shared = {
        "y": value | {"axis": {"format": number_format, "tickCount": 5}},
        "color": colour,
        "tooltip": [{"field": "series", "title": "Sharing"}, capacity, value | {"format": number_format}],
    }
    bars = {
        "transform": [{"filter": "datum.series != 'Observed'"}],
        "mark": "bar",
        "encoding": shared
        | {
            "x": capacity | {"sort": order, "axis": {"labelAngle": 0}},
            "xOffset": {"field": "series", "sort": list(_SHARING_LABELS.values())},
        },
    }
    observed = {
        "transform": [{"filter": "datum.series == 'Observed'"}],
        "mark": {"type": "rule", "strokeDash": [6, 4], "strokeWidth": 2},
        "encoding": shared,
    }
    description = f"{title} by capacity and sharing mode, with a line at what was observed"
    charts.draw_chart(points, {"layer": [bars, observed]}, description)


VIEW = View("what-if", "What if", "Engineering", draw, order=12, reports=("what-if",), shows_spend=True)
