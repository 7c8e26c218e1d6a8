"""Buttons that download a whole report as PDF or JSON."""

import json

import streamlit as st

from dashboards.components.page_context import PageContext
from ledger.reports.export import to_json
from ledger.reports.model import Report
from ledger.reports.pdf.document import MAX_ROWS, to_pdf


def draw_downloads(context: PageContext, report: Report, name: str) -> None:
    """Each file is made on the click. It holds what is shown, so only the current page of a paged table."""
    too_long = sum(len(table.rows) for table in report.tables if not table.detail) > MAX_ROWS
    with st.container(horizontal=True):
        st.download_button(
            "Download PDF",
            lambda: to_pdf(report, context),
            f"cacheledger-{name}.pdf",
            "application/pdf",
            f"pdf-{name}",
            f"A PDF holds at most {MAX_ROWS:,} rows." if too_long else None,
            on_click="ignore",
            disabled=too_long,
            icon=":material/download:",
        )
        st.download_button(
            "Download JSON",
            lambda: json.dumps(to_json(report), indent=2),
            f"cacheledger-{name}.json",
            "application/json",
            f"json-{name}",
            on_click="ignore",
            icon=":material/download:",
        )
