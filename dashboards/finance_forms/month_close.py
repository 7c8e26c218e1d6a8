"""The form that closes a month: its choices, the very statement that will close, and the confirmation."""

from dataclasses import replace
from functools import partial
from zoneinfo import available_timezones

import streamlit as st

from dashboards.components import markup, url
from dashboards.components.layout import draw_summary, format_month, visible_columns
from dashboards.components.page_context import PageContext
from dashboards.components.report import draw_coverage, draw_figures, draw_notes
from dashboards.components.tables import draw_table
from dashboards.finance_forms.actions import (
    FinanceForm,
    FinancePreview,
    draw_last_outcome,
    draw_preview_and_confirm,
    may_act,
)
from ledger.access import Principal
from ledger.reports.display_names import DisplayNames
from ledger.reports.finance.statements import (
    SHARING_DESCRIPTIONS,
    MonthStatement,
    statement_months,
    statement_report,
)
from ledger.reports.model import Report
from ledger.services.closing.close import CloseRequest, close_as_previewed, closed_months, preview_close
from ledger.services.closing.options import parse_close_options

_FORM = FinanceForm("close")
_ZONES = {name: name for name in ("UTC", *sorted(available_timezones())) if "/" in name or name == "UTC"}
_SHARING = {"writer": "Whoever cached it", "pro_rata": "All who used it", "central": "A central pool"}


def draw_month_close(context: PageContext) -> None:
    if not may_act(context, "Closing a month"):
        return
    closes = closed_months(context.reader.ledger)
    with st.container(border=True, key="close-panel"):
        with st.container(horizontal=True):
            due = [name for name, closed in statement_months(context.reader).items() if not closed]
            month = st.selectbox(
                "Month", due or sorted(context.months()), 0, format_month, _FORM.key("month")
            )
            zone = closes[-1].zone if closes else _FORM.choose_id("Time zone", _ZONES, "Choose", other=False)
            sharing = st.selectbox(
                "Who pays to cache shared text",
                _SHARING,
                list(_SHARING).index(closes[-1].sharing if closes else "writer"),
                _SHARING.__getitem__,
                _FORM.key("sharing"),
                "A shared prefix: text that one project cached and others reused. Each pays for its reads.",
            )
            bill = st.text_input(
                "GPU bill (optional)",
                key=_FORM.key("bill"),
                placeholder="e.g. 12,500.00 USD",
                help="What your own GPUs cost. It is split into used and idle, and adds no charge.",
            ).strip()
        first = not closes and st.checkbox(
            "Start the books with this month, and never bill earlier ones", key=_FORM.key("first")
        )
        trust_clock = st.checkbox(
            "Trust the clock: close even if some engines have not reported since the month ended",
            key=_FORM.key("trust"),
        )
        markup.remark(
            f"Months close in order, in {zone}."
            if closes
            else "The first close fixes the time zone for good."
        )

        def preview(principal: Principal) -> FinancePreview:
            options = parse_close_options(zone, sharing, bill or None)
            return _preview(context, principal, CloseRequest(month, options, first, trust_clock))

        draw_preview_and_confirm(context, _FORM, preview, "Close the month for good", "Preview the statement")
        draw_last_outcome("statements")


def _preview(context: PageContext, principal: Principal, request: CloseRequest) -> FinancePreview:
    ledger, name = context.reader.ledger, format_month(request.month)
    draft = preview_close(ledger, principal, request)
    report = statement_report(MonthStatement(draft, False, DisplayNames(context.policies, context.zone)))

    def record(principal: Principal) -> list[str]:
        close_as_previewed(ledger, principal, request, draft)
        for key, value in (
            ("month", draft.month),
            ("show", "statement"),
            ("cost_centre", None),
            ("entity", None),
        ):
            url.set_value(key, value)
        return [f"{name} is closed, by {principal.author}. You can now download its statement."]

    totals = [f"{each.value:,} {each.unit}" for each in report.figures if each.key.startswith("total_")]
    details = [
        "Closing is permanent. Whatever changes later is a correction on the next month's statement.",
        f"Months begin and end in {draft.zone}. {SHARING_DESCRIPTIONS[draft.sharing]}",
    ]
    if request.first:
        details.append(f"Traffic before {name} will never be on a statement.")
    if unpriced := report.value("unpriced_tokens"):
        details.append(f"Warning: {unpriced:,} tokens have no price, and are not charged.")
    if not draft.coverage.complete:
        details.append("Warning: some of the month's records are missing, and the statement will say so.")
    question = f"Close {name} at {' and '.join(totals) or 'no charge'}, with the statement below?"
    return FinancePreview(question, details, record, partial(_draw_statement, report=report))


def _draw_statement(context: PageContext, report: Report) -> None:
    draw_summary(report.title)
    draw_coverage(report.coverage)
    draw_figures(context, [each for each in report.figures if not each.detail and each.key != "state"])
    for table in sorted(report.tables, key=lambda table: table.key == "lines"):
        if not table.detail:
            keys = visible_columns(table, "corrections", "unpriced_tokens", "cost_centre", "gb_hours")
            draw_table(context, replace(table, report=report), keys=keys)  # So that its files say draft.
    draw_notes(report)
