"""The Audit trail page: a log's entries, and the proof that any one of them is unchanged."""

from dataclasses import replace

import streamlit as st

from cacheledger.core.entries import ADMIN_LOG, LOCAL_LOG
from cacheledger.core.errors import BadInput
from dashboards.components import drilldown, markup, url
from dashboards.components.markup import Tone
from dashboards.components.page_context import PageContext
from dashboards.components.report import draw_coverage, draw_notes
from dashboards.components.tables import draw_table, requested_page
from dashboards.views import View
from ledger.analytics.reader import LedgerReader
from ledger.reports.catalogue.runner import run_report
from ledger.reports.compliance.audit import visible_logs
from ledger.reports.model import Column, Page, Report, Table

_LOGS = {LOCAL_LOG: "Engine events", ADMIN_LOG: "Admin actions"}
_VERDICTS: dict[bool | None, tuple[Tone, str]] = {
    True: ("good", "is verified"),
    False: ("bad", "failed verification"),
    None: ("warning", "cannot be verified yet"),
}
_KEYS = ("entry", "at_ms", "kind", "reporter", "words", "request")
_FROM = Column("reporter", "From", "text", "The engine that reported it, or the author of an admin action.")


def draw(context: PageContext) -> None:
    filters = context.filters()
    names = {log: _LOGS.get(log, f"Engine events, {log}") for log in visible_logs(context.reader)}
    above = st.container()
    with st.container(horizontal=True, vertical_alignment="bottom"):
        log = url.select("Log", "log", names, next(iter(names)))
        url.text_input("Entry", "entry", "Its number, or click one below")
        # Leaving the field puts its number in the URL, and every draw verifies the entry in the URL.
        pressed = st.button("Verify this entry", type="primary")

    def load_page(reader: LedgerReader, page: Page) -> Report:
        report = run_report(reader, context.principal, "audit", filters=filters, page=page, log=log)
        return replace(report, tables=[_with_engine_names(context, report.table("entries"))])

    report = load_page(context.reader, requested_page("entries"))
    with above:
        draw_coverage(report.coverage)
    try:
        if (entry := url.number("entry")) is not None:
            _draw_proof(context, log, entry)
        elif pressed:
            markup.notice("info", "Type an entry's number first, or click one in the table.")
    except BadInput as error:
        markup.notice("warning", markup.sentence(str(error)))
    keys = _KEYS[:-1] if log == ADMIN_LOG else _KEYS
    draw_table(
        context, report.table("entries"), title=f"{names[log]}, newest first", keys=keys, ask=load_page
    )
    draw_notes(report)


def _draw_proof(context: PageContext, log: str, entry: int) -> None:
    proof = context.report("audit", log=log, entry=entry)
    tone, verdict = _VERDICTS[proof.value("verified")]
    details = [proof.value("result")]
    if proof.value("verified"):
        details[0] += f" It was signed at {context.time(proof.value('signed_at'))} {context.zone.key}."
        details += proof.notes
    markup.notice(tone, f"Entry {entry} {verdict}.", details)
    keys = _KEYS[:-1] if log == ADMIN_LOG else _KEYS
    draw_table(
        context,
        _with_engine_names(context, proof.table("entries")),
        name="entry",
        title=proof.title,
        keys=keys,
    )


def _with_engine_names(context: PageContext, entries: Table) -> Table:
    def source(row: drilldown.Row) -> str | None:
        name: str | None = row["source"]
        return context.engines.get(name, name) if name and row["log"] != ADMIN_LOG else name

    return drilldown.with_text_column(entries, _FROM, source)


VIEW = View("audit", "Audit trail", "Compliance", draw, order=90, reports=("audit",))
