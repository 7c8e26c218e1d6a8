"""A log's entries in words, and the proof that any one of them is unchanged."""

from dataclasses import replace

import streamlit as st

from dashboards.parts import drill, markup, url
from dashboards.parts.markup import Tone
from dashboards.parts.report import draw_coverage, draw_notes
from dashboards.parts.tables import draw_table, page_of
from dashboards.parts.visit import Visit
from dashboards.views import View
from ledger.core.entries import ADMIN_LOG, LOCAL_LOG
from ledger.core.errors import BadInput
from ledger.reading.reader import Reader
from ledger.reports.compliance.audit import audit, verify_entry, visible_logs
from ledger.reports.shape import Column, Page, Report, Table

_LOGS = {LOCAL_LOG: "Engine events", ADMIN_LOG: "Policies, rates and other acts"}
_VERDICTS: dict[bool | None, tuple[Tone, str]] = {
    True: ("good", "is verified"),
    False: ("bad", "failed verification"),
    None: ("warning", "cannot be verified yet"),
}
_KEYS = ("entry", "at_ms", "kind", "reporter", "words", "request")
_FROM = Column("reporter", "From", "text", "The engine that reported it, or the author of an act.")


def draw(visit: Visit) -> None:
    filters = visit.filters()
    names = {log: _LOGS.get(log, f"Engine events, {log}") for log in visible_logs(visit.reader)}
    above = st.container()
    with st.container(horizontal=True, vertical_alignment="bottom"):
        log = url.select("Log", "log", names, next(iter(names)))
        url.text("Entry", "entry", "Its number, or click one below")
        # Leaving the field puts its number in the URL, and every draw proves the URL's entry afresh.
        pressed = st.button("Verify this entry", type="primary")

    def ask(reader: Reader, page: Page) -> Report:
        report = audit(reader, filters, page, log)
        return replace(report, tables=[_named(visit, report.table("entries"))])

    report = ask(visit.reader, page_of("entries"))
    with above:
        draw_coverage(report.coverage)
    try:
        if (entry := url.number("entry")) is not None:
            _proof(visit, log, entry)
        elif pressed:
            markup.notice("info", "Type an entry's number first, or click one in the table.")
    except BadInput as error:
        markup.notice("warning", markup.sentence(str(error)))
    keys = _KEYS[:-1] if log == ADMIN_LOG else _KEYS
    draw_table(visit, report.table("entries"), title=f"{names[log]}, newest first", keys=keys, ask=ask)
    draw_notes(report)


def _proof(visit: Visit, log: str, entry: int) -> None:
    proof = verify_entry(visit.reader, log, entry)
    tone, verdict = _VERDICTS[proof.value("verified")]
    details = [proof.value("result")]
    if proof.value("verified"):
        details[0] += f" It was signed at {visit.time(proof.value('signed_at'))} {visit.zone.key}."
        details += proof.notes
    markup.notice(tone, f"Entry {entry} {verdict}.", details)
    keys = _KEYS[:-1] if log == ADMIN_LOG else _KEYS
    draw_table(visit, _named(visit, proof.table("entries")), name="entry", title=proof.title, keys=keys)


def _named(visit: Visit, entries: Table) -> Table:
    def source(row: drill.Row) -> str | None:
        name: str | None = row["source"]
        return visit.engines.get(name, name) if name and row["log"] != ADMIN_LOG else name

    return drill.with_words(entries, _FROM, source)


VIEW = View("audit", "Audit trail", "Compliance", draw, order=90)
