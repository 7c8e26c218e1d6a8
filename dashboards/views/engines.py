"""Each replica's state, each route's cache contract, and what changed between two releases."""

from collections import Counter
from dataclasses import replace

import streamlit as st

from dashboards.components import markup, url
from dashboards.components.layout import Row, draw_summary, draw_tabs, pluralize, visible_columns
from dashboards.components.page_context import PageContext
from dashboards.components.report import draw_coverage, draw_figures, draw_notes
from dashboards.components.tables import draw_table
from dashboards.views import View
from ledger.analytics.reader import Filters
from ledger.reports.contracts.comparison import compare_releases, releases
from ledger.reports.contracts.current import contracts
from ledger.reports.engineering.cold_slice import cold_slice
from ledger.reports.engineering.engines import engines
from ledger.reports.model import Page, Report

_REPLICA_COLUMNS = ("engine", "replica", "state", "last_at", "model", "mode", "engine_place", "boots")
_FIELD_COLUMNS = ("topic", "field", "recorded", "declared", "state")
_TABS = {
    "replicas": "Replicas",
    "contract": "A route's contract",
    "releases": "Compare releases",
    "evidence": "Probes and speed",
}


def draw(visit: PageContext) -> None:
    filters = visit.filters(entities=False)
    fleet, kept = engines(visit.reader, filters), contracts(visit.reader, filters)
    draw_coverage(fleet.coverage)
    draw_summary(_summary(visit, fleet, kept))
    contract = url.link("engines", {"show": "contract"})
    draw_figures(
        visit,
        [*fleet.figures, *kept.figures],
        {"routes": contract, "drifted_replicas": contract},
        url.link("engines") + "#replicas-rows",
    )
    shown = draw_tabs("Show", "show", _TABS)
    if shown == "replicas":
        draw_table(visit, fleet.table("replicas"), keys=_REPLICA_COLUMNS)
        table, links = kept.table("replicas"), {"route": _contract_link}
        keys = visible_columns(table, "drifted")
        draw_table(visit, table, name="contracts", title="Contracts by replica", keys=keys, links=links)
        draw_notes(fleet, kept, notes=[*fleet.notes, *kept.notes[:-1]])
    elif shown == "contract":
        _draw_route_contract(visit, kept)
        draw_notes(fleet, kept, notes=())
    elif shown == "releases":
        draw_notes(fleet, *_draw_release_comparison(visit, filters), notes=())
    else:
        sliced = cold_slice(visit.reader, filters)
        for table in (kept.table("probes"), kept.table("evidence"), sliced.table("arms")):
            draw_table(visit, table)
        draw_notes(fleet, kept, sliced, notes=[*kept.notes[-1:], *sliced.notes])


def _contract_link(row: Row) -> str:
    return url.link("engines", {"show": "contract", "route": row["route"]})


def _summary(visit: PageContext, fleet: Report, kept: Report) -> str:
    rows = fleet.table("replicas").rows
    states = Counter(visit.words("state", "text", row).lower() for row in rows)
    told = ", ".join(f"{count:,} {state}" for state, count in states.most_common())
    opening = f"{pluralize(len(rows), 'replica')}: {told}." if rows else "No engine is known."
    if len(states) == 1:
        opening = f"Every replica is {states.popitem()[0]}."
    judged = kept.table("replicas").rows
    if routes := sorted({row["route"] for row in judged if row["state"] == "drifted"}):
        return f"{opening} The declared contract is not kept on {', '.join(routes)}."
    if all(row["state"] == "not_declared" for row in judged):
        return f"{opening} The policy declares no contract for them, so drift cannot be seen."
    return f"{opening} None is known to have drifted from its contract."


def _draw_release_comparison(visit: PageContext, filters: Filters) -> list[Report]:
    names = releases(visit.reader)
    if len(names) < 2:
        markup.remark("Fewer than two releases are known. Name each with CACHELEDGER_RELEASE.")
        return []
    options = {name: name for name in names}
    with st.container(horizontal=True, width=560):
        before = url.select("Before", "before", options, names[-2])
        after = url.select("After", "after", options, names[-1])
    report = compare_releases(visit.reader, filters, before=before, after=after)
    draw_table(visit, report.table("changes"))
    for note in report.notes[:-1]:
        markup.remark(note)
    return [report]


def _draw_route_contract(visit: PageContext, kept: Report) -> None:
    """Opens on a route that has drifted, if any has, and puts the fields that drifted first."""
    table = kept.table("fields")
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
    draw_table(visit, whole, title="Fields", keys=_FIELD_COLUMNS)


VIEW = View("engines", "Engines", "Engineering", draw, order=10)
