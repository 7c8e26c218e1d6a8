"""A month's statement, closed or draft, with its files and the bridge to the engines' counters."""

import streamlit as st

from dashboards.parts import markup, url
from dashboards.parts.report import draw_coverage, draw_figures, draw_notes
from dashboards.parts.spend_links import next_level, to_spend
from dashboards.parts.story import Row, filled, lead, month_in_words
from dashboards.parts.tables import draw_table
from dashboards.parts.visit import Visit
from dashboards.views import View
from ledger.closing.acting import closes_of
from ledger.closing.drafting import month_at
from ledger.core.times import Period
from ledger.reports.export import to_csv
from ledger.reports.finance.bridge import Counters, bridge
from ledger.reports.finance.focus import focus
from ledger.reports.finance.statements import Statement, find_statement, statement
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
        name: f"{month_in_words(name)} ({'closed' if name in closed else 'draft'})"
        for name in sorted({*visit.months(), *closed, *following, month}, reverse=True)
    }
    with chooser:
        url.select("Month", "month", labels, month)
    draw_coverage(report.coverage)
    lead(
        f"{month_in_words(month)} is closed, so this statement never changes."
        if found.closed
        else f"{month_in_words(month)} is not closed, so this is a draft and may still change."
    )
    figures = [figure for figure in report.figures if not figure.detail]
    whole = to_spend({}, "entity", {"period": month, "zone": found.record.zone})
    draw_figures(visit, figures, {each.key: whole for each in figures if each.key.startswith("total_")})
    _files(found, report)
    _tables(visit, found, report)
    bridged = _bridge(visit, report.coverage.period) if visit.reader.viewer.entities is None else None
    draw_notes(report, *filter(None, [bridged]))


def _files(found: Statement, report: Report) -> None:
    name = f"{'statement' if found.closed else 'draft'}-{found.record.month}"
    too_long = sum(len(table.rows) for table in report.tables) > MOST_ROWS
    with st.container(horizontal=True):
        st.download_button(
            "Download PDF",
            lambda: to_pdf(report, found.naming),
            f"{name}.pdf",
            "application/pdf",
            help=f"A PDF holds at most {MOST_ROWS:,} rows. Choose an entity." if too_long else None,
            on_click="ignore",
            disabled=too_long,
            icon=":material/download:",
        )
        st.download_button(
            "Download FOCUS 1.2",
            lambda: to_csv(focus(found)),
            f"{name}-focus.csv",
            "text/csv",
            help="A CSV file in the FinOps Foundation's billing format, for cost tools.",
            on_click="ignore",
            icon=":material/download:",
        )


def _tables(visit: Visit, found: Statement, report: Report) -> None:
    month, zone = found.record.month, found.record.zone

    def own(row: Row) -> str | None:
        return url.link("statements", {"month": month, "entity": row["entity"]}) if row["entity"] else None

    def behind(row: Row) -> str | None:
        """A share of a shared prefix, or a correction, is not the cost of the payer's own requests."""
        if not row["entity"] or row.get("shared") or row.get("kind", "usage") != "usage":
            return None
        within = {
            level: row[level] for level in ("entity", "cost_centre", "project", "model") if level in row
        }
        by = "request" if "model" in row else next_level(within)
        return to_spend(within, by, {"period": month, "zone": zone})

    totals, lines = report.table("totals"), report.table("lines")
    keys = filled(totals, "corrections", "unpriced_tokens")
    draw_table(visit, totals, keys=keys, links={"payer": own, "usage": behind})
    if not report.table("gpu_bill_parts").detail:
        draw_table(visit, report.table("gpu_bill_parts"))
    same = ("month", "kind") if all(row["kind"] == "usage" for row in lines.rows) else ()
    keys = [key for key in filled(lines, "cost_centre", "gb_hours") if key not in same]
    draw_table(visit, lines, keys=keys, links={"amount": behind})


def _bridge(visit: Visit, period: Period) -> Report | None:
    markup.heading("Bridge to the engine's counters")
    markup.remark("To reconcile this month, enter by how much SGLang's own counters grew in it.")
    engines = {
        b.engine: visit.engines.get(b.engine, b.engine) for b in visit.reader.boots if b.origin != "provider"
    }
    with st.container(horizontal=True, key="counters"):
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
