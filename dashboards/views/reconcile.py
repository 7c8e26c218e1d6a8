"""The page that checks a provider's cost export or invoice total against the ledger."""

from collections.abc import Sequence

import streamlit as st

from cacheledger.core.errors import BadInput
from dashboards.components import markup, url
from dashboards.components.downloads import draw_downloads
from dashboards.components.layout import draw_links, draw_summary, format_month
from dashboards.components.page_context import PageContext
from dashboards.components.report import draw_coverage, draw_figures, draw_notes
from dashboards.components.tables import draw_table
from dashboards.finance_forms.actions import ask_files, may_act
from dashboards.views import View
from ingest.importers.uploads import saved_uploads
from ingest.importers.usage.costs import read_costs
from ledger.analytics.coverage import coverage
from ledger.reports.finance.reconciliation import imported_months
from ledger.reports.model import Report


def draw(context: PageContext) -> None:
    if not may_act(context, "A provider's bill"):
        return
    months = imported_months(context.reader)
    if not months:
        draw_summary("There is no bill to check yet, because no provider's usage has been imported.")
        draw_links(context, {"Import usage": url.link("imports")})
        if context.reader.boots:
            draw_coverage(coverage(context.reader))
        return
    markup.remark(
        "Upload the provider's cost export, type the invoice's total, or both. Nothing is recorded."
    )
    with st.container(border=True, key="bill"):
        files = ask_files("Cost export", "bill-files")
        with st.container(horizontal=True):
            providers = {name: context.engines.get(name, name) for name in months}
            provider = url.select("Provider", "provider", {"": "As in the export", **providers})
            billed = sorted({month for each in months.values() for month in each}, reverse=True)
            labels = {month: format_month(month) for month in billed}
            month = url.select("Month (UTC)", "month", {"": "As in the export", **labels})
            total = url.text_input("Invoice total", "total", "e.g. 1,250.00 USD")
    if not (files or total):
        draw_coverage(coverage(context.reader))
        return
    try:
        report = _reconcile(context, files, provider, month, total)
    except BadInput as error:
        markup.notice("warning", markup.sentence(str(error)))
        return
    if report.value("reconciled"):
        markup.notice("good", "The bill agrees with the ledger, but for any fees and rounding.")
    else:
        markup.notice("warning", "The bill does not agree with the ledger. The tables say where, and why.")
    draw_coverage(report.coverage)
    draw_figures(context, [each for each in report.figures if each.kind == "money"], behind="#lines-rows")
    for table in report.tables:
        draw_table(context, table)
    draw_downloads(context, report, "reconciliation")
    draw_notes(report)


def _reconcile(
    context: PageContext, files: Sequence[tuple[str, bytes]], provider: str, month: str, total: str
) -> Report:
    maker, costs = "", None
    if files:
        with saved_uploads(files) as paths:
            maker, costs = read_costs(paths)
    given = {"provider": provider or maker, "month": month, "total": total, "costs": costs}
    return context.report("reconcile", **{name: value for name, value in given.items() if value})


VIEW = View("reconcile", "Check a bill", "Finance", draw, reports=("reconcile",), needs_events=False)
