"""The Engines page: each replica's state, each route's cache contract, and changes between releases."""

from dataclasses import replace

import streamlit as st

from dashboards.components import markup, url
from dashboards.components.layout import Row, draw_links, draw_summary, draw_tabs, visible_columns
from dashboards.components.page_context import PageContext
from dashboards.components.report import draw_coverage, draw_figures, draw_notes
from dashboards.components.tables import draw_table
from dashboards.views import View
from ledger.analytics.reader import Filters
from ledger.reports.contracts.comparison import releases
from ledger.reports.engineering.conclusions import describe_contract_drift, describe_replica_states
from ledger.reports.model import Page, Report

_REPLICA_COLUMNS = (
    "engine",
    "replica",
    "state",
    "last_at",
    "software",
    "model",
    "mode",
    "engine_place",
    "boots",
)
_FIELD_COLUMNS = ("topic", "field", "recorded", "declared", "state")
_TABS = {
    "replicas": "Servers",
    "contract": "A route's contract",
    "releases": "Compare releases",
    "evidence": "Probes and speed",
}


def draw(context: PageContext) -> None:
    filters = context.filters(entities=False)
    fleet, declared = context.report("engines", filters=filters), context.report("contracts", filters=filters)
    draw_coverage(fleet.coverage)
    draw_summary(f"{describe_replica_states(fleet, context)} {describe_contract_drift(declared)}")
    contract = url.link("engines", {"show": "contract"})
    draw_figures(
        context,
        [*fleet.figures, *declared.figures],
        {"routes": contract, "drifted_replicas": contract},
        url.link("engines") + "#replicas-rows",
    )
    if fleet.value("replicas_silent") and context.principal.has_right("operate", None):
        draw_links(context, {"Retire an engine whose silent servers are gone for good": url.link("controls")})
    shown = draw_tabs("Show", "show", _TABS)
    if shown == "replicas":
        draw_table(context, fleet.table("replicas"), keys=_REPLICA_COLUMNS)
        table, links = declared.table("replicas"), {"route": _contract_link}
        keys = visible_columns(table, "drifted")
        draw_table(context, table, name="contracts", title="Contracts by server", keys=keys, links=links)
        draw_notes(fleet, declared, notes=[*fleet.notes, *declared.notes[:-1]])
    elif shown == "contract":
        _draw_route_contract(context, declared)
        draw_notes(fleet, declared, notes=())
    elif shown == "releases":
        draw_notes(fleet, *_draw_release_comparison(context, filters), notes=())
    else:
        sliced = context.report("cold-slice", filters=filters)
        for table in (declared.table("probes"), declared.table("evidence"), sliced.table("arms")):
            draw_table(context, table)
        draw_notes(fleet, declared, sliced, notes=[*declared.notes[-1:], *sliced.notes])


def _contract_link(row: Row) -> str:
    return url.link("engines", {"show": "contract", "route": row["route"]})


def _draw_release_comparison(context: PageContext, filters: Filters) -> list[Report]:
    names = releases(context.reader)
    if len(names) < 2:
        markup.remark("Fewer than two releases are known. Name each with CACHELEDGER_RELEASE.")
        return []
    options = {name: name for name in names}
    with st.container(horizontal=True, width=560):
        before = url.select("Before", "before", options, names[-2])
        after = url.select("After", "after", options, names[-1])
    report = context.report("release-comparison", filters=filters, before=before, after=after)
    draw_table(context, report.table("changes"))
    for note in report.notes[:-1]:
        markup.remark(note)
    return [report]


def _draw_route_contract(context: PageContext, declared: Report) -> None:
    """Opens on a route that has drifted, if any has, and puts the fields that drifted first."""
    table = declared.table("fields")
    if not table.rows:
        markup.remark(table.empty)
        return
    first = next((row for row in table.rows if row["state"] == "drifted"), table.rows[0])
    with st.container(width=320):
        route = url.select(
            "Route", "route", {row["route"]: row["route"] for row in table.rows}, first["route"]
        )
    rows = sorted((row for row in table.rows if row["route"] == route), key=lambda r: r["state"] != "drifted")
    whole = replace(table, rows=rows, page=Page(1, len(rows) or 1), empty="No replica serves this route.")
    draw_table(context, whole, title="Fields", keys=_FIELD_COLUMNS)


VIEW = View(
    "engines",
    "Engines",
    "Engineering",
    draw,
    order=10,
    reports=("engines", "contracts", "release-comparison", "cold-slice"),
)
