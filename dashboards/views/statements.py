"""The Statements page: a closed or draft month, its downloads, and the bridge to the engines' counters."""

import streamlit as st

from cacheledger.core.times import parse_time_zone
from dashboards.components import markup, url
from dashboards.components.layout import Row, draw_summary, format_month, visible_columns
from dashboards.components.page_context import PageContext
from dashboards.components.report import draw_coverage, draw_figures, draw_notes
from dashboards.components.spend_links import next_level, spend_link
from dashboards.components.tables import draw_table
from dashboards.views import View
from ledger.reports.display_names import DisplayNames
from ledger.reports.export import to_csv
from ledger.reports.finance.bridge import EngineCounters
from ledger.reports.finance.statement_export import split_focus
from ledger.reports.finance.statements import statement_months
from ledger.reports.model import Report, Table
from ledger.reports.pdf.document import MAX_ROWS, to_pdf


def draw(context: PageContext) -> None:
    chooser = context.controls.container(width=280)
    filters = context.filters(period=False, zone=False)
    chosen = url.value("month") or context.month()
    report, focus = split_focus(context.report("statement", filters=filters, month=chosen, focus=True))
    month, zone, months = report.value("month"), report.value("time_zone"), statement_months(context.reader)
    labels = {
        name: f"{format_month(name)} ({'closed' if months.get(name) else 'draft'})"
        for name in sorted({*context.months(), *months, month}, reverse=True)
    }
    with chooser:
        url.select("Month", "month", labels, month)
    draw_coverage(report.coverage)
    draw_summary(
        f"{format_month(month)} is closed, so this statement never changes."
        if report.value("state") == "closed"
        else f"{format_month(month)} is not closed, so this is a draft and may still change."
    )
    figures = [figure for figure in report.figures if not figure.detail]
    whole = spend_link({}, "entity", {"period": month, "zone": zone})
    draw_figures(context, figures, {each.key: whole for each in figures if each.key.startswith("total_")})
    _draw_downloads(context, report, focus)
    _draw_tables(context, report)
    bridged = _draw_bridge(context, month, zone) if context.reader.viewer.entities is None else None
    draw_notes(report, *filter(None, [bridged]))


def _draw_downloads(context: PageContext, report: Report, focus: Table) -> None:
    name = f"{'statement' if report.value('state') == 'closed' else 'draft'}-{report.value('month')}"
    too_long = sum(len(table.rows) for table in report.tables) > MAX_ROWS
    names = DisplayNames(report.policies or context.policies, parse_time_zone(report.zone or "UTC"))
    with st.container(horizontal=True):
        st.download_button(
            "Download PDF",
            lambda: to_pdf(report, names),
            f"{name}.pdf",
            "application/pdf",
            help=f"A PDF holds at most {MAX_ROWS:,} rows. Choose an entity." if too_long else None,
            on_click="ignore",
            disabled=too_long,
            icon=":material/download:",
        )
        st.download_button(
            "Download FOCUS 1.2",
            lambda: to_csv(focus),
            f"{name}-focus.csv",
            "text/csv",
            help="A CSV file in the FinOps Foundation's billing format, for cost tools.",
            on_click="ignore",
            icon=":material/download:",
        )


def _draw_tables(context: PageContext, report: Report) -> None:
    month, zone = report.value("month"), report.value("time_zone")

    def statement_of(row: Row) -> str | None:
        return url.link("statements", {"month": month, "entity": row["entity"]}) if row["entity"] else None

    def spend_of(row: Row) -> str | None:
        """A share of a shared prefix, or a correction, is not the cost of the payer's own requests."""
        if not row["entity"] or row.get("shared") or row.get("kind", "usage") != "usage":
            return None
        within = {
            level: row[level] for level in ("entity", "cost_centre", "project", "model") if level in row
        }
        by = "request" if "model" in row else next_level(within)
        return spend_link(within, by, {"period": month, "zone": zone})

    totals, lines = report.table("totals"), report.table("lines")
    keys = visible_columns(totals, "corrections", "unpriced_tokens")
    draw_table(context, totals, keys=keys, links={"payer": statement_of, "usage": spend_of})
    if not report.table("gpu_bill_parts").detail:
        draw_table(context, report.table("gpu_bill_parts"))
    same = ("month", "kind") if all(row["kind"] == "usage" for row in lines.rows) else ()
    keys = [key for key in visible_columns(lines, "cost_centre", "gb_hours") if key not in same]
    draw_table(context, lines, keys=keys, links={"amount": spend_of})


def _draw_bridge(context: PageContext, month: str, zone: str) -> Report | None:
    markup.heading("Bridge to the engine's counters")
    markup.remark("To reconcile this month, enter by how much SGLang's own counters grew in it.")
    engines = {
        boot.engine: context.engines.get(boot.engine, boot.engine)
        for boot in context.reader.boots
        if boot.origin != "provider"
    }
    with st.container(horizontal=True, key="counters"):
        engine = url.select("Engine", "engine", {"": "All", **engines})
        for name in EngineCounters._fields:
            url.text_input(name.replace("_", " ").capitalize(), name)
    counters = {name: url.number(name) for name in EngineCounters._fields}
    if all(each is None for each in counters.values()):
        return None
    report = context.report(
        "bridge",
        month=month,
        zone=zone,
        engines=[engine] if engine else [],
        **counters,
    )
    for table in report.tables:
        if not table.detail:
            draw_table(context, table)
    return report


VIEW = View("statements", "Statements", "Finance", draw, order=60, reports=("statement", "bridge"))
