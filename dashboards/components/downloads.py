"""Buttons that download a whole report or table. Each file is made on the click, for the page's viewer."""

from dataclasses import replace
from typing import Literal

import streamlit as st

from dashboards.components.page_context import PageContext
from ledger.analytics.coverage import coverage
from ledger.reports.files import FILE_FORMATS, FileFormat, file_name, report_file
from ledger.reports.model import MAX_PAGE_ROWS, Report, Table
from ledger.reports.pdf.document import MAX_ROWS


def draw_downloads(context: PageContext, report: Report, name: str, what: str = "") -> None:
    """`name` is unique on the page, and begins the files' names, so it must not identify a person.

    `what` names the report on its buttons, where a page offers a second one.
    """
    download = f"Download {what} as" if what else "Download"
    too_long = sum(len(each.rows) for each in report.tables if not (each.detail or each.page)) > MAX_ROWS
    refusal = (
        f"A PDF holds at most {MAX_ROWS:,} rows. Choose a shorter period, or Excel." if too_long else None
    )
    with st.container(horizontal=True):
        _draw_button(context, report, "pdf", f"{download} PDF", f"pdf-{name}", name=name, refusal=refusal)
        if len(report.tables) != 1:  # Else the button under the table gives the same workbook.
            label = f"Download {what or 'all'} as Excel"
            _draw_button(context, report, "xlsx", label, f"xlsx-{name}", name=name)
        _draw_button(context, report, "json", f"{download} JSON", f"json-{name}", name=name, kind="tertiary")


def draw_table_downloads(context: PageContext, table: Table, name: str) -> None:
    """The files have every column and row. Call it inside a horizontal container."""
    source = table.report or Report(table.title, coverage(context.reader, context.chosen_filters))
    report = (
        source if table in source.tables else replace(source, tables=[table])
    )  # A page may have changed it.
    cut = f" (the first {MAX_PAGE_ROWS:,} rows)" if (table.total_rows or 0) > MAX_PAGE_ROWS else ""
    _draw_button(context, report, "xlsx", f"Download Excel{cut}", f"excel-{name}", table.key, kind="tertiary")
    _draw_button(context, report, "csv", f"Download CSV{cut}", f"download-{name}", table.key, kind="tertiary")


def _draw_button(
    context: PageContext,
    report: Report,
    file_format: FileFormat,
    label: str,
    key: str,
    table: str | None = None,
    *,
    name: str = "",
    refusal: str | None = None,
    kind: Literal["secondary", "tertiary"] = "secondary",
) -> None:
    ledger = context.reader.ledger
    st.download_button(
        label,
        lambda: report_file(ledger, report, file_format, table, names=context).content,
        file_name(report, file_format, table, context, name),
        FILE_FORMATS[file_format],
        key,
        refusal,
        on_click="ignore",
        disabled=refusal is not None,
        type=kind,
        icon=":material/download:",
    )
