"""A month's statement, closed or draft, with its files and the bridge to the engines' counters."""

from datetime import date

import streamlit as st

from dashboards.parts import markup, url
from dashboards.parts.report import draw_coverage, draw_figures, draw_notes
from dashboards.parts.tables import draw_table
from dashboards.parts.visit import Visit
from dashboards.views import View
from ledger.closing.acting import closes_of
from ledger.closing.drafting import month_at
from ledger.core.times import Period
from ledger.reports.export import to_csv
from ledger.reports.finance.bridge import Counters, bridge
from ledger.reports.finance.focus import focus
from ledger.reports.finance.statements import find_statement, statement
from ledger.reports.pdf.document import MOST_ROWS, to_pdf
from ledger.reports.shape import Report


def draw(visit: Visit) -> None:
    chooser = visit.controls.container(width=280)
    filters = visit.filters(period=False, zone=False)
    found = find_statement(visit.reader, url.value("month") or visit.month(), filters.entities)
    report, month, closes = statement(found), found.record.month, closes_of(visit.reader.ledger)
    closed = {each.month for each in closes}
    following = {month_at(each.coverage.period.end, each.zone) for each in closes[-1:]}
    labels = {
        name: f"{date.fromisoformat(f'{name}-01'):%B %Y} ({'closed' if name in closed else 'draft'})"
        for name in sorted({*visit.months(), *closed, *following, month}, reverse=True)
    }
    with chooser:
        url.select("Month", "month", labels, month)
    draw_coverage(report.coverage)
    draw_figures(visit, [figure for figure in report.figures if not figure.detail])
    with st.container(horizontal=True):
        name = f"{'statement' if found.closed else 'draft'}-{month}"
        if sum(len(table.rows) for table in report.tables) <= MOST_ROWS:
            pdf = f"{name}.pdf", "application/pdf"
            st.download_button("Download PDF", lambda: to_pdf(report, found.naming), *pdf, on_click="ignore")
        csv = f"{name}-focus.csv", "text/csv"
        st.download_button("Download FOCUS 1.2", lambda: to_csv(focus(found)), *csv, on_click="ignore")
    for key in ("totals", "gpu_bill_parts", "lines"):
        if not report.table(key).detail:
            draw_table(visit, report.table(key))
    bridged = _bridge(visit, report.coverage.period) if visit.reader.viewer.entities is None else None
    draw_notes(report, *filter(None, [bridged]))


def _bridge(visit: Visit, period: Period) -> Report | None:
    markup.heading("Bridge to the engine's counters")
    markup.remark("Enter by how much SGLang's counters grew in this month.")
    engines = {
        b.engine: visit.engines.get(b.engine, b.engine) for b in visit.reader.boots if b.origin != "provider"
    }
    with st.container(horizontal=True):
        engine = url.select("Engine", "engine", {"": "All", **engines})
        for name in Counters._fields:
            url.text(name.replace("_", " ").capitalize(), name)
    counters = Counters(*map(url.number, Counters._fields))
    if all(each is None for each in counters):
        return None
    report = bridge(visit.reader, period, [engine] if engine else [], counters)
    for table in report.tables:
        if not table.detail:
            draw_table(visit, table)
    return report


VIEW = View("statements", "Statements", "Finance", draw, order=60)
