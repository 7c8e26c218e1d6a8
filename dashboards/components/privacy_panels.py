"""The results of the Access and erasure page: a person's extract, and an erasure's receipt."""

from collections.abc import Callable
from typing import NamedTuple

import streamlit as st

from dashboards.components import markup
from dashboards.components.downloads import draw_downloads
from dashboards.components.page_context import PageContext
from dashboards.components.report import draw_figures
from dashboards.components.tables import draw_table, requested_page
from ledger.analytics.reader import Filters
from ledger.services.controls.subjects import linked_handles
from ledger.services.privacy.lookups import LookUp

_REQUEST_COLUMNS = (
    "at_ms",
    "request_id",
    "project",
    "engine",
    "prompt_tokens",
    "cached_tokens",
    "request",
    "entry",
)


class ExtractedPerson(NamedTuple):
    """It stays in the session, so that no id enters the URL and a redraw records no new look-up."""

    entity: str
    person: str
    found: LookUp


def draw_extract(context: PageContext, person: ExtractedPerson) -> None:
    if person.found.handles and not linked_handles(context.reader.ledger, person.found.handles):
        markup.notice("warning", "This person has been erased, so their extract is no longer shown.")
        return
    load = context.page_loader("extract", filters=Filters(zone=context.zone), **person._asdict())
    report = load(context.reader, requested_page("requests"))
    with st.container(border=True, key="extract-panel"):
        markup.heading(f"{report.title}: {person.person}, {report.subject['Entity']}")
        markup.remark("It covers all time, whatever period is chosen above. Give them the PDF.")
        draw_downloads(context, report, "extract")
        draw_figures(context, [each for each in report.figures if not each.detail])
        for table in report.tables:
            draw_table(context, table, keys=_REQUEST_COLUMNS if table.key == "requests" else (), ask=load)
        for note in report.notes:
            markup.remark(note)


def draw_receipt(context: PageContext, erasure: int, finish: Callable[[], None] | None) -> None:
    """`finish` completes an interrupted erasure. It is None for a user who may not erase."""
    report = context.report("receipt", erasure=erasure)
    with st.container(border=True, key="receipt-panel"):
        markup.heading(report.title)
        draw_figures(context, [each for each in report.figures[1:] if not each.detail])
        for note in report.notes:
            markup.notice("info" if report.value("found") else "warning", note)
        if finish and report.value("receipt_entry") is None:
            markup.remark(
                "Finishing destroys the link to the id, under your name above. It cannot be undone."
            )
            st.button("Finish this erasure", on_click=finish, type="primary")
        for table in report.tables:
            draw_table(context, table)
        draw_downloads(context, report, f"receipt-{erasure}")
