"""One entity's evidence pack, to download and hand to an auditor."""

import io
import re

import streamlit as st

from dashboards.parts import markup, url
from dashboards.parts.markup import tag
from dashboards.parts.report import draw_coverage, draw_figures, draw_notes
from dashboards.parts.visit import Visit
from dashboards.views import View
from ledger.core.packs.claims import COMPLETENESS, REPORTED
from ledger.evidence.packing import can_seal, write_pack
from ledger.reading.coverage import coverage
from ledger.reading.reader import Filters, Reader
from ledger.reports.compliance.audit import count_entries
from ledger.reports.shape import Figure, Report

MAX_ENTRIES = 2_000_000
"""A download is held in memory. The command has no such limit."""


def draw(visit: Visit) -> None:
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
    entries = count_entries(visit.reader, filters)
    about = "Requests that the entity sent, and what was stored, reused and evicted of its data or for it."
    report = Report(
        "Evidence pack",
        coverage(visit.reader, filters),
        [Figure("entries", "Events in the pack", entries, "count", about)],
    )
    draw_coverage(report.coverage)
    draw_figures(visit, report.figures, {"entries": url.link("audit", {"entity": entity})})

    def made() -> bytes:
        with Reader(ledger, viewer) as reader, io.BytesIO() as file:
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
    markup.show(tag("ul", tag("li", COMPLETENESS), tag("li", REPORTED)))
    draw_notes(report)


VIEW = View("evidence", "Evidence pack", "Compliance", draw, order=85)
