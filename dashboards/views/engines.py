"""Each replica's state, each route's cache contract, and what changed between two releases."""

from dataclasses import replace

import streamlit as st

from dashboards.parts import markup, url
from dashboards.parts.report import draw_coverage, draw_figures, draw_notes
from dashboards.parts.tables import draw_table
from dashboards.parts.visit import Visit
from dashboards.views import View
from ledger.reports.contracts.comparing import compare, releases
from ledger.reports.contracts.current import contracts
from ledger.reports.engineering.cold_slice import cold_slice
from ledger.reports.engines import engines
from ledger.reports.reader import Filters
from ledger.reports.shape import Page, Report

_STATE = ("engine", "replica", "state", "last_at", "model", "mode", "engine_place", "boots")
_FIELD = ("topic", "field", "recorded", "declared", "state")


def draw(visit: Visit) -> None:
    filters = visit.filters(entities=False)
    fleet, kept = engines(visit.reader, filters), contracts(visit.reader, filters)
    draw_coverage(fleet.coverage)
    draw_figures(visit, [*fleet.figures, *kept.figures])
    draw_table(visit, fleet.table("replicas"), keys=_STATE)
    draw_table(visit, kept.table("replicas"), name="contracts", title="Contracts by replica")
    draw_table(visit, kept.table("probes"))
    draw_table(visit, kept.table("evidence"))
    sliced = cold_slice(visit.reader, filters)
    draw_table(visit, sliced.table("arms"))
    reports = [fleet, kept, *_releases(visit, filters)]
    _route(visit, kept)
    draw_notes(*reports, notes=[*fleet.notes, *kept.notes, *sliced.notes])


def _releases(visit: Visit, filters: Filters) -> list[Report]:
    markup.heading("Compare two releases")
    names = releases(visit.reader)
    if len(names) < 2:
        markup.remark("Fewer than two releases are known. Name each with CACHELEDGER_RELEASE.")
        return []
    options = {name: name for name in names}
    with st.container(horizontal=True):
        before = url.select("Before", "before", options, names[-2])
        after = url.select("After", "after", options, names[-1])
    report = compare(visit.reader, filters, before=before, after=after)
    draw_table(visit, report.table("changes"))
    for note in report.notes[:-1]:
        markup.remark(note)
    return [report]


def _route(visit: Visit, kept: Report) -> None:
    """Opens on a route that has drifted, if any has."""
    table = kept.table("fields")
    if not table.rows:
        return
    markup.heading("A route's contract")
    first = next((row for row in table.rows if row["state"] == "drifted"), table.rows[0])
    route = url.select("Route", "route", {row["route"]: row["route"] for row in table.rows}, first["route"])
    rows = [row for row in table.rows if row["route"] == route]
    whole = replace(table, rows=rows, page=Page(1, len(rows) or 1), empty="No replica serves this route.")
    draw_table(visit, whole, title="Fields", keys=_FIELD)


VIEW = View("engines", "Engines", "Engineering", draw)
