"""A seeded sample of requests, each reconstructed end to end."""

import streamlit as st

from dashboards.parts import url
from dashboards.parts.files import draw_files
from dashboards.parts.report import draw_coverage, draw_figures, draw_notes
from dashboards.parts.tables import draw_table
from dashboards.parts.visit import Visit
from dashboards.views import View
from ledger.reports.compliance.provenance import SIZE, provenance


def draw(visit: Visit) -> None:
    filters = visit.filters()
    with st.container(horizontal=True):
        url.text("Seed", "seed", "1")
        url.text("Sample size", "size", str(SIZE))
    seed, size = url.number("seed"), url.number("size")
    report = provenance(visit.reader, filters, 1 if seed is None else seed, SIZE if size is None else size)
    draw_coverage(report.coverage)
    draw_figures(visit, report.figures)
    for table in reversed(report.tables):
        draw_table(visit, table)
    draw_files(visit, report, "provenance")
    draw_notes(report)


VIEW = View("provenance", "Provenance audit", "Compliance", draw, order=80)
