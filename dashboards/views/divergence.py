"""The Context divergence page: repeated queries that got different prompts or answers."""

from collections import Counter
from dataclasses import replace
from functools import partial

from dashboards.components import charts, markup, url
from dashboards.components.bar_chart import draw_bars
from dashboards.components.layout import draw_links, draw_summary, pluralize
from dashboards.components.on_demand import is_small_ledger, run_on_demand
from dashboards.components.page_context import PageContext
from dashboards.components.project_filter import choose_project, link_with_project
from dashboards.components.report import draw_coverage, draw_figures, draw_notes
from dashboards.components.tables import draw_table
from dashboards.views import View
from ledger.reports.model import MAX_PAGE_ROWS

_LAYERS = ("retrieval", "assembly", "decoding")
_DESCRIPTION = (
    "Find the queries that were asked twice and got other documents, another prompt or another answer. "
    "Comparing the newest prompts takes a few seconds."
)


def draw(context: PageContext) -> None:
    filters = context.filters()
    project = choose_project(context, filters)
    work = partial(context.report, "divergence", filters=filters, project=project, page_size=MAX_PAGE_ROWS)
    report = (
        work() if is_small_ledger(context) else run_on_demand(context, filters, _DESCRIPTION, work, project)
    )
    if report is None:
        return
    table, repeated = report.table("divergences"), report.value("repeated_queries")
    draw_coverage(report.coverage)
    if repeated:
        draw_summary(
            f"{pluralize(repeated, 'request')} repeated an earlier query, and {len(table.rows):,} of them "
            "got other documents, another prompt or another answer."
        )
    else:
        draw_summary(
            "No application asked the same query twice among these requests, so there is nothing to compare."
        )
    same = {"run": url.values("run")}
    links = {
        layer: link_with_project("divergence", same | {"layer": [layer]})
        for layer in _LAYERS
        if report.value(layer)
    }
    draw_figures(
        context,
        report.figures,
        links | {"compared_requests": link_with_project("lineage")},
        "#divergences-rows",
    )
    if table.rows:
        markup.heading("What differed")
        counts = Counter((row["explanation"].rstrip("."), row["layer"].capitalize()) for row in table.rows)
        colours = dict(zip(map(str.capitalize, _LAYERS), charts.PALETTE, strict=False))
        bars = [(*named, count) for named, count in counts.most_common()]
        draw_bars(bars, colours, "requests", "Divergences by what differed", stacked=True)
    layer = url.value("layer") if url.value("layer") in _LAYERS else None
    chosen = [
        {**row, "layer": row["layer"].capitalize()} for row in table.rows if layer in (None, row["layer"])
    ]
    title = f"Diverged in {layer}, newest first" if layer else "Each divergence, newest first"
    draw_table(context, replace(table, rows=chosen, page=None, total_rows=None), title=title)
    if layer:
        draw_links(context, {"Show every layer": link_with_project("divergence", same)})
    draw_notes(report)


VIEW = View("divergence", "Context divergence", "Engineering", draw, order=8, reports=("divergence",))
