"""The Statements page: a month's statement and downloads, its close, and the bridge to the engines."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import streamlit as st

from cacheledger.core.errors import BadInput
from dashboards.components import markup, url
from dashboards.components.downloads import draw_downloads
from dashboards.components.layout import Row, draw_summary, draw_tabs, format_month, visible_columns
from dashboards.components.money_trend import draw_money_trend, figures_of_month_before
from dashboards.components.page_context import PageContext
from dashboards.components.previous_period import EarlierFigures
from dashboards.components.report import draw_coverage, draw_figures, draw_notes
from dashboards.components.spend_links import next_level, spend_link
from dashboards.components.tables import ColumnLinks, draw_table
from dashboards.finance_forms.actions import draw_last_outcome
from dashboards.finance_forms.month_close import draw_month_close
from dashboards.views import View
from ledger.analytics.reader import LedgerReader
from ledger.reports.export import to_csv
from ledger.reports.files import file_name
from ledger.reports.finance.bridge import EngineCounters
from ledger.reports.finance.statement_centres import known_cost_centres
from ledger.reports.finance.statement_export import split_focus, statements_zip
from ledger.reports.finance.statements import statement_months
from ledger.reports.model import Report, Table
from ledger.reports.row_filters import NO_VALUE
from ledger.services.closing.options import DEFAULT_CLOSE_OPTIONS

_TABS = {"statement": "Statement", "close": "Close a month"}


def draw(context: PageContext) -> None:
    if draw_tabs("Show", "show", _TABS) == "close":
        draw_month_close(context)
    else:
        _draw_statement(context)


def _draw_statement(context: PageContext) -> None:
    draw_last_outcome("statements")
    chooser = context.controls.container(width=280)
    filters = context.filters(period=False, zone=False)
    chosen = url.value("month") or context.month()
    centre = url.value("cost_centre") or None
    report, focus = split_focus(
        context.report("statement", filters=filters, month=chosen, focus=True, cost_centre=centre)
    )
    month, zone, months = report.value("month"), report.value("time_zone"), statement_months(context.reader)
    labels = {
        name: f"{format_month(name)} ({'closed' if months.get(name) else 'draft'})"
        for name in sorted({*context.months(), *months, month}, reverse=True)
    }
    with chooser:
        url.select("Month", "month", labels, month)
    with context.controls.container(width=220, key="cost-centre"):
        url.select("Cost centre", "cost_centre", _centre_options(context, report))
    draw_coverage(report.coverage)
    draw_summary(
        f"{format_month(month)} is closed, so this statement never changes."
        if report.value("state") == "closed"
        else f"{format_month(month)} is not closed, so this is a draft and may still change."
    )
    figures = [figure for figure in report.figures if not figure.detail]
    whole = spend_link(_centre_filter(report), "entity", {"period": month, "zone": zone})
    links = {each.key: whole for each in figures if each.key.startswith("total_")}
    statement = partial(context.report, "statement", filters=filters, cost_centre=centre)
    earlier: EarlierFigures = ()
    with suppress(BadInput):  # The cost centre may not have existed then.
        earlier = figures_of_month_before(context, month, lambda before: statement(month=before))
    draw_figures(context, figures, links, earlier=earlier)
    _draw_downloads(context, report, focus, filters.entities)
    history = context.report("statement-history", filters=filters, cost_centre=centre)
    draw_money_trend("Closed statements", history.table("months").rows, "total")
    _draw_tables(context, report)
    bridged = (
        _draw_bridge(context, month, zone) if context.reader.viewer.entities is None and not centre else None
    )
    draw_notes(report, *filter(None, [bridged]))


def _centre_options(context: PageContext, report: Report) -> dict[str, str]:
    charged = {row["cost_centre"] for row in report.table("cost_centres").rows if row["cost_centre"]}
    names = known_cost_centres(context.reader) | {name.casefold(): name for name in charged}
    return {"": "All", **{name: name for name in sorted(names.values())}, NO_VALUE: "No cost centre"}


def _centre_filter(report: Report) -> dict[str, str | None]:
    """The spend filter for the statement's cost centre, if it is that of one."""
    return {each.key: each.value for each in report.figures if each.key == "cost_centre"}


def _draw_downloads(context: PageContext, report: Report, focus: Table, entities: Sequence[str]) -> None:
    kind = "statement" if report.value("state") == "closed" else "draft"
    name, all_name = (
        file_name(each, "pdf", None, context, kind).removesuffix(".pdf")
        for each in (report, replace(report, subject={}, run=report.run and report.run._replace(subject={})))
    )
    ledger, viewer = context.reader.ledger, context.reader.viewer

    def every_centre() -> bytes:
        with LedgerReader(ledger, viewer, wait=False) as reader:
            return statements_zip(reader, report.value("month"), entities, DEFAULT_CLOSE_OPTIONS)[1]

    draw_downloads(context, report, kind)
    with st.container(horizontal=True):
        st.download_button(
            "Download FOCUS 1.2",
            lambda: to_csv(focus),
            f"{name}_focus.csv",
            "text/csv",
            help="A CSV file in the FinOps Foundation's billing format, for cost tools.",
            on_click="ignore",
            icon=":material/download:",
        )
        st.download_button(
            "Download every cost centre's",
            every_centre,
            f"{all_name}_cost-centres.zip",
            "application/zip",
            help="A ZIP file with each cost centre's own statement, as PDF and CSV.",
            on_click="ignore",
            icon=":material/download:",
        )


def _draw_tables(context: PageContext, report: Report) -> None:
    month, zone = report.value("month"), report.value("time_zone")

    def statement_of(row: Row) -> str | None:
        chosen = {"month": month, "entity": row["entity"], "cost_centre": url.values("cost_centre")}
        return url.link("statements", chosen) if row["entity"] else None

    def centre_of(row: Row) -> str:
        return url.link("statements", {"month": month, "cost_centre": row["cost_centre"] or NO_VALUE})

    def spend_of(row: Row) -> str | None:
        """A share of a shared prefix, or a correction, is not the cost of the payer's own requests."""
        if not row["entity"] or row.get("shared") or row.get("kind", "usage") != "usage":
            return None
        within = _centre_filter(report) | {
            level: row[level] for level in ("entity", "cost_centre", "project", "model") if level in row
        }
        by = "request" if "model" in row else next_level(within)
        return spend_link(within, by, {"period": month, "zone": zone})

    totals, lines = report.table("totals"), report.table("lines")
    keys = visible_columns(totals, "corrections", "unpriced_tokens")
    draw_table(context, totals, keys=keys, links={"payer": statement_of, "usage": spend_of})
    links: dict[str, ColumnLinks] = {
        "cost_centres": {"name": centre_of},
        "projects": {"usage": spend_of},
    }
    for key in links:
        if not (table := report.table(key)).detail:
            keys = visible_columns(table, "corrections", "unpriced_tokens")
            draw_table(context, table, keys=keys, links=links[key])
    if not report.table("gpu_bill_parts").detail:
        draw_table(context, report.table("gpu_bill_parts"))
    same = ("month", "kind") if all(row["kind"] == "usage" for row in lines.rows) else ()
    keys = [key for key in visible_columns(lines, "cost_centre", "gb_hours") if key not in same]
    draw_table(context, lines, keys=keys, links={"amount": spend_of})


def _draw_bridge(context: PageContext, month: str, zone: str) -> Report | None:
    markup.heading("Check against the engines' own counts")
    markup.remark(
        "Optional. Ask an engineer by how much the engines' counters grew in this month, and enter that."
    )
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


VIEW = View(
    "statements",
    "Statements",
    "Finance",
    draw,
    order=60,
    reports=("statement", "statement-history", "bridge"),
)
