"""A seeded sample of requests, each reconstructed end to end."""

import streamlit as st

from dashboards.parts import drill, markup, url
from dashboards.parts.files import draw_files
from dashboards.parts.report import draw_coverage, draw_figures, draw_notes
from dashboards.parts.tables import draw_table
from dashboards.parts.visit import Visit
from dashboards.views import View
from ledger.reports.compliance.provenance import REASONS, SIZE, provenance
from ledger.reports.shape import Column

_WHY = Column("why", "Why not")
_SAMPLE = ("at_ms", "entity", "engine", "cached_tokens", "writers", "reconstructed")


def draw(visit: Visit) -> None:
    filters = visit.filters()
    markup.remark(
        "Each request of a random sample is traced from its signed entry to who computed its cache."
    )
    with st.container(horizontal=True, width=420):
        url.text("Seed", "seed", "1")
        url.text("Sample size", "size", str(SIZE))
    seed, size = url.number("seed"), url.number("size")
    report = provenance(visit.reader, filters, 1 if seed is None else seed, SIZE if size is None else size)
    draw_coverage(report.coverage)
    links = {"sampled": "#sample-rows", "not_reconstructed": "#sample-rows", "population": url.link("audit")}
    draw_figures(visit, [each for each in report.figures if each.key != "seed"], links)
    failed = report.value("not_reconstructed")
    if failed:
        draw_table(visit, report.table("reasons"), keys=("explanation", "requests"))
    sample = drill.with_words(
        report.table("sample"),
        _WHY,
        lambda row: " ".join(REASONS[each] for each in row["reasons"].split(", ") if each),
    )
    draw_table(visit, sample, keys=(*_SAMPLE, *(["why"] if failed else []), "request", "entry"))
    draw_files(visit, report, "provenance")
    draw_notes(report)


VIEW = View("provenance", "Provenance audit", "Compliance", draw, order=80)
