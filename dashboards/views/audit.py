"""The Audit trail page: who did what and when, the engines' events, and the proof of any one entry."""

from dataclasses import replace

import streamlit as st

from cacheledger.core.entries import ADMIN_LOG
from cacheledger.core.errors import BadInput
from dashboards.components import drilldown, markup, url
from dashboards.components.downloads import draw_downloads
from dashboards.components.markup import Tone
from dashboards.components.page_context import PageContext
from dashboards.components.report import draw_coverage, draw_notes
from dashboards.components.tables import draw_table, requested_page
from dashboards.views import View
from ledger.analytics.reader import LedgerReader
from ledger.reports.compliance.audit import log_title, visible_logs
from ledger.reports.model import Column, Page, Report, Table

_PEOPLE, _EVENTS = "people", "events"
"""Values of `log` in the URL that name no log: people's actions, and the first log of events."""
_VERDICTS: dict[bool | None, tuple[Tone, str]] = {
    True: ("good", "is verified"),
    False: ("bad", "failed verification"),
    None: ("warning", "cannot be verified yet"),
}
_ACTION_KEYS = ("at_ms", "words", "entry")
_EVENT_KEYS = ("at_ms", "reporter", "words", "request", "entry")
_REPORTER = Column("reporter", "Engine", "text", "The engine that reported it.")


def draw(context: PageContext) -> None:
    filters, logs = context.filters(), visible_logs(context.reader)
    above = st.container()
    with st.container(horizontal=True, vertical_alignment="bottom"):
        shown = _choose_log(logs)
        pressed = shown != _PEOPLE and _ask_entry()
    log = {_PEOPLE: ADMIN_LOG, _EVENTS: logs[0]}.get(shown, shown)
    if log == ADMIN_LOG:
        load = context.page_loader("actions", filters=filters, automatic=shown != _PEOPLE)
    else:
        load = context.page_loader("audit", filters=filters, log=log)

    def load_page(reader: LedgerReader, page: Page) -> Report:
        report = load(reader, page)
        return replace(report, tables=[_with_engine_names(context, report.table("entries"), log)])

    report = load_page(context.reader, requested_page("entries"))
    with above:
        draw_coverage(report.coverage)
    try:
        if shown != _PEOPLE and (entry := url.number("entry")) is not None:
            _draw_proof(context, log, entry)
        elif pressed:
            markup.notice("info", "Type an entry's number first, or click one in the table.")
    except BadInput as error:
        markup.notice("warning", markup.sentence(str(error)))
    keys = _ACTION_KEYS if log == ADMIN_LOG else _EVENT_KEYS
    draw_table(context, report.table("entries"), keys=keys, ask=load_page)
    if log == ADMIN_LOG:
        draw_downloads(context, report, "audit")
    draw_notes(report, notes=["Click an entry's number to prove that it is unchanged.", *report.notes])


def _choose_log(logs: list[str]) -> str:
    """A link to an entry that names no log means the first log of events."""
    options = {_PEOPLE: "People's actions", ADMIN_LOG: "All actions, automatic ones too"}
    options |= {log: log_title(log) for log in logs if log != ADMIN_LOG}
    if url.value("log") == _EVENTS:
        options[_EVENTS] = options.pop(logs[0])
    return url.select("Show", "log", options, logs[0] if url.value("entry") else _PEOPLE)


def _ask_entry() -> bool:
    """Leaving the field puts its number in the URL, and every draw verifies the entry in the URL."""
    url.text_input("Entry", "entry", "Its number, or click one below")
    return st.button("Verify this entry", type="primary")


def _draw_proof(context: PageContext, log: str, entry: int) -> None:
    if log == ADMIN_LOG:
        proof = context.report("actions", entry=entry)
    else:
        proof = context.report("audit", log=log, entry=entry)
    tone, verdict = _VERDICTS[proof.value("verified")]
    details = [proof.value("result")]
    if proof.value("verified"):
        details[0] += f" It was signed at {context.time(proof.value('signed_at'))} {context.zone.key}."
        details += proof.notes
    markup.notice(tone, f"Entry {entry} {verdict}.", details)
    table = _with_engine_names(context, proof.table("entries"), log)
    keys = _ACTION_KEYS if log == ADMIN_LOG else _EVENT_KEYS
    draw_table(context, table, name="entry", title=proof.title, keys=keys)


def _with_engine_names(context: PageContext, entries: Table, log: str) -> Table:
    if log == ADMIN_LOG:
        return entries
    return drilldown.with_text_column(
        entries, _REPORTER, lambda row: context.engines.get(row["source"], row["source"])
    )


VIEW = View(
    "audit", "Audit trail", "Compliance", draw, order=90, reports=("actions", "audit"), needs_events=False
)
