"""The Evidence pack page: what one entity's pack discloses, and the pack to hand to an auditor."""

import io
import re
from functools import partial

import streamlit as st

from cacheledger.core.packs.claims import COMPLETENESS_LIMIT, REPORTING_LIMIT
from cacheledger.core.times import Period
from dashboards.components import markup, url
from dashboards.components.downloads import draw_downloads
from dashboards.components.markup import tag
from dashboards.components.on_demand import run_on_demand
from dashboards.components.page_context import PageContext
from dashboards.components.report import draw_coverage, draw_figures, draw_notes
from dashboards.components.tables import draw_table
from dashboards.views import View
from ledger.reports.file_labels import period_name
from ledger.services.evidence.packs import write_pack

MAX_ENTRIES = 2_000_000
"""A download is held in memory. The command has no such limit."""
_DESCRIPTION = "Reads every entry that the pack would hold, to list what it discloses about other entities."


def draw(context: PageContext) -> None:
    ledger, names = context.reader.ledger, context.entity_options()
    if not names:
        markup.notice("info", "No policy names an entity yet. Add yours on the Policy page, and come back.")
        return
    with context.controls:
        entity = url.select(
            "Entity", "of", names, url.value("entity") if url.value("entity") in names else next(iter(names))
        )
    filters = context.filters(entities=False)
    summarise = partial(context.report, "pack-summary", filters=filters, entity=entity)
    if sum(context.reader.sizes.values()) <= MAX_ENTRIES:
        report = summarise()
    elif not (found := run_on_demand(context, filters, _DESCRIPTION, summarise, entity)):
        return
    else:
        report = found
    draw_coverage(report.coverage)
    draw_figures(context, report.figures, {"entries": url.link("audit", {"entity": entity, "log": "events"})})
    markup.remark(
        "A pack is one file for an auditor. It holds this entity's records with proof that they are "
        "unchanged, its policy rules, and a list of any gaps."
    )
    draw_table(context, report.table("disclosures"))
    draw_downloads(context, report, "pack-summary")
    draw_notes(report)

    def make_pack() -> bytes:
        with io.BytesIO() as file:
            write_pack(ledger, context.principal, entity, filters.period, file)
            return file.getvalue()

    period = "" if filters.period == Period() else f"_{period_name(filters.period, context.zone)}"
    name = f"{re.sub(r'[^A-Za-z0-9_-]', '_', entity)}{period}.pack"
    if not ledger.has_signing_key():
        markup.notice(
            "warning",
            "These dashboards have no signing key to seal a pack with. Ask your administrator for one.",
        )
    elif report.value("entries") > MAX_ENTRIES:
        markup.notice(
            "warning",
            f"A download holds at most {MAX_ENTRIES:,} events. Make a pack for each shorter period.",
        )
    else:
        st.download_button(
            "Download the pack",
            make_pack,
            name,
            "application/octet-stream",
            on_click="ignore",
            type="primary",
        )
    markup.heading("For the auditor")
    markup.remark(
        "Send them this line separately from the pack. With it they check the pack on their own computer."
    )
    keys = ledger.verifiers()
    st.code(f"cacheledger verify {name} --key {keys[-1] if keys else 'KEY'}", "sh", wrap_lines=True)
    markup.heading("What a pack cannot prove")
    markup.show(tag("ul", tag("li", COMPLETENESS_LIMIT), tag("li", REPORTING_LIMIT)))


VIEW = View("evidence", "Evidence pack", "Compliance", draw, order=85, reports=("pack-summary",))
