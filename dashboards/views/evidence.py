"""One entity's evidence pack, to download and hand to an auditor."""

import io
import re

import streamlit as st

from cacheledger.core.packs.claims import COMPLETENESS_LIMIT, REPORTING_LIMIT
from dashboards.components import markup, url
from dashboards.components.markup import tag
from dashboards.components.page_context import PageContext
from dashboards.components.report import draw_coverage, draw_figures, draw_notes
from dashboards.views import View
from ledger.analytics.coverage import coverage
from ledger.analytics.reader import Filters, LedgerReader
from ledger.reports.compliance.audit import count_pack_entries
from ledger.reports.model import Figure, Report
from ledger.services.evidence.pack_writer import can_seal, write_pack

MAX_ENTRIES = 2_000_000
"""A download is held in memory. The command has no such limit."""


def draw(visit: PageContext) -> None:
    ledger, viewer = visit.reader.ledger, visit.reader.viewer
    names = {
        key: name for key, name in visit.entities.items() if viewer.entities is None or key in viewer.entities
    }
    if not names:
        markup.notice("info", "No policy names an entity yet. Make a pack with the command: cacheledger pack")
        return
    with visit.controls:
        entity = url.select(
            "Entity", "of", names, url.value("entity") if url.value("entity") in names else next(iter(names))
        )
    viewer.check(entity)
    filters = Filters(visit.filters(entities=False).period, (entity,))
    entries = count_pack_entries(visit.reader, filters)
    about = "Requests that the entity sent, and what was stored, reused and evicted of its data or for it."
    report = Report(
        "Evidence pack",
        coverage(visit.reader, filters),
        [Figure("entries", "Events in the pack", entries, "count", about)],
    )
    draw_coverage(report.coverage)
    draw_figures(visit, report.figures, {"entries": url.link("audit", {"entity": entity})})

    def made() -> bytes:
        with LedgerReader(ledger, viewer) as reader, io.BytesIO() as file:
            write_pack(reader, entity, filters.period, file)
            return file.getvalue()

    name = f"{re.sub(r'[^A-Za-z0-9_-]', '_', entity)}.pack"
    if not can_seal(ledger):
        markup.notice("warning", "This host has no signing key. On a consumer's host, run: cacheledger pack")
    elif entries > MAX_ENTRIES:
        markup.notice("warning", "That is too large to download. Choose less, or run: cacheledger pack")
    else:
        st.download_button(
            "Download the pack", made, name, "application/octet-stream", on_click="ignore", type="primary"
        )
    markup.remark(
        "It holds this entity's entries with their proofs, the policy rules that bear on it, and coverage. "
        "Of the other party to an exposure it shows only the entity and opaque handles."
    )
    markup.heading("What the auditor runs")
    markup.remark("It needs no database. Give them the key by another way than the pack.")
    keys = ledger.verifiers()
    st.code(f"cacheledger verify {name} --key {keys[-1] if keys else 'KEY'}", "sh", wrap_lines=True)
    markup.heading("What a pack cannot prove")
    markup.show(tag("ul", tag("li", COMPLETENESS_LIMIT), tag("li", REPORTING_LIMIT)))
    draw_notes(report)


VIEW = View("evidence", "Evidence pack", "Compliance", draw, order=85)
