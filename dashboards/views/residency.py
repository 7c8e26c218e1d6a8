"""The Ledger residency page: the ledger's jurisdiction, and whether it may hold each entity's events."""

from dashboards.components import drilldown, markup, url
from dashboards.components.downloads import draw_downloads
from dashboards.components.page_context import PageContext
from dashboards.components.report import draw_coverage, draw_figures, draw_notes
from dashboards.components.tables import draw_table
from dashboards.views import View


def draw(context: PageContext) -> None:
    filters = context.filters()
    report = context.report("residency", filters=filters)
    draw_coverage(report.coverage)
    *warnings, note = report.notes
    for warning in warnings:
        markup.notice("warning", warning)
    counts = ("violations", "unknowns")
    earlier = drilldown.figures_before(context, "residency", filters, {})
    draw_figures(context, report.figures, dict.fromkeys(counts, "#holdings-rows"), earlier=earlier)
    events = {
        "entity": lambda row: row["entity"] and url.link("audit", {"log": "events", "entity": row["entity"]})
    }
    draw_table(context, report.table("holdings"), links=events)
    draw_downloads(context, report, "residency")
    draw_notes(report, notes=[note])


VIEW = View("residency", "Ledger residency", "Compliance", draw, order=26, reports=("residency",))
