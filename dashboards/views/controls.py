"""Pauses and purges: request one, confirm it, watch each engine acknowledge it, and see those that ended."""

import streamlit as st

from dashboards.access import session
from dashboards.components import markup, url
from dashboards.components.control_form import draw_control_form
from dashboards.components.downloads import draw_downloads
from dashboards.components.page_context import PageContext
from dashboards.components.report import draw_coverage, draw_figures, draw_notes
from dashboards.components.tables import draw_table, requested_page
from dashboards.views import View
from ledger.reports.model import Report


def draw(context: PageContext) -> None:
    load = context.page_loader("controls")
    report = load(context.reader, requested_page("purges"))
    draw_coverage(report.coverage)
    links = {"switches_off": "#switches-rows", "open_purges": "#purges-rows"}
    draw_figures(context, report.figures, links, "#engines-rows")
    reports = [report]
    chosen = url.number("control")
    if chosen is not None:
        reports.append(context.report("control", entry=chosen))
        _draw_progress(context, reports[-1])
    if operable := context.principal.with_any("operate"):
        with st.container(border=True, key="controls-panel"):
            draw_control_form(context, report, operable, session.principal)
    else:
        markup.remark("You can watch pauses and purges. To make one, ask for the right to operate.")
    history = report
    if requested_page("resumed") != requested_page("purges"):
        history = load(context.reader, requested_page("resumed"))
    for table in report.tables:
        draw_table(context, history.table(table.key) if table.key == "resumed" else table, ask=load)
    draw_downloads(context, report, "pauses-and-purges")
    draw_notes(*reports, notes=())


def _draw_progress(context: PageContext, report: Report) -> None:
    values = {figure.key: figure.value for figure in report.figures}
    details = [f"Requested by {values['author']} at {context.time(values['at_ms'])} {context.zone.key}."]
    if "resumed_ms" in values:
        details.append(
            f"Resumed at {context.time(values['resumed_ms'])} {context.zone.key}, after "
            f"{context.words('paused_ms', 'duration', values)}: {values['resumed_reason']}"
        )
    status = f"{values['status']}. Servers done: {values['answered']}."
    tone: markup.Tone = "good" if values["done"] and values["matched"] else "warning"
    if "resumed_ms" in values:
        tone, status = "info", "This pause has ended."
    with st.container(key="control-progress"):
        markup.notice(tone, status, [*details, *report.notes])
        draw_table(context, report.table("replicas"), title=f"{report.title}: {values['target']}")
        name = report.title.lower()
        draw_downloads(context, report, name, what=name)


VIEW = View(
    "controls",
    "Pauses and purges",
    "Engineering",
    draw,
    order=20,
    reports=("controls", "control"),
    needs_events=False,
)
