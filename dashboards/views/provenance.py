"""The Provenance audit page: a seeded sample of requests, each reconstructed end to end."""

import streamlit as st

from dashboards.components import drilldown, markup, url
from dashboards.components.downloads import draw_downloads
from dashboards.components.page_context import PageContext
from dashboards.components.report import draw_coverage, draw_figures, draw_notes
from dashboards.components.tables import draw_table
from dashboards.views import View
from ledger.reports.compliance.provenance import DEFAULT_SAMPLE_SIZE, REASONS
from ledger.reports.model import Column

_REASONS_COLUMN = Column("why", "Why not")
_SAMPLE_COLUMNS = ("at_ms", "entity", "engine", "cached_tokens", "writers", "reconstructed")


def draw(context: PageContext) -> None:
    filters = context.filters()
    markup.remark(
        "A spot check: each sampled request is traced to the requests that cached what it was served."
    )
    with st.container(horizontal=True, width=420):
        url.text_input("Sample number", "seed", "1")
        url.text_input("Sample size", "size", str(DEFAULT_SAMPLE_SIZE))
    seed, size = url.number("seed"), url.number("size")
    report = context.report("provenance", filters=filters, seed=seed, size=size)
    draw_coverage(report.coverage)
    links = {
        "sampled": "#sample-rows",
        "not_reconstructed": "#sample-rows",
        "population": url.link("audit", {"log": "events"}),
    }
    sampling = {
        "seed": seed,
        "size": size,
    }  # Each period costs a sample of its own, so all time gets no others.
    earlier = (
        drilldown.figures_before(context, "provenance", filters, sampling) if filters.period.start else ()
    )
    draw_figures(context, [each for each in report.figures if each.key != "seed"], links, earlier=earlier)
    failed = report.value("not_reconstructed")
    if failed:
        draw_table(context, report.table("reasons"), keys=("explanation", "requests"))
    sample = drilldown.with_text_column(
        report.table("sample"),
        _REASONS_COLUMN,
        lambda row: " ".join(REASONS[each] for each in row["reasons"].split(", ") if each),
    )
    draw_table(context, sample, keys=(*_SAMPLE_COLUMNS, *(["why"] if failed else []), "request", "entry"))
    draw_downloads(context, report, "provenance")
    draw_notes(report)


VIEW = View("provenance", "Provenance audit", "Compliance", draw, order=80, reports=("provenance",))
