"""The Readiness page: what enforcing the policy would do to the traffic of engines in observe mode."""

from dashboards.components import charts, markup, url
from dashboards.components.bar_chart import draw_bars
from dashboards.components.downloads import draw_downloads
from dashboards.components.layout import draw_summary, visible_columns
from dashboards.components.on_demand import is_small_ledger, run_on_demand
from dashboards.components.page_context import PageContext
from dashboards.components.project_filter import choose_project, project_name
from dashboards.components.report import draw_coverage, draw_figures, draw_notes
from dashboards.components.tables import draw_table
from dashboards.views import View
from ledger.reports.engineering.readiness.report import summarize_readiness
from ledger.reports.model import Report

_INTRODUCTION = (
    "Predict what enforcing the policy would do to each project's hit rate and cost, from the newest "
    "requests that engines served in observe mode. It takes a few seconds."
)
_ALL_ENFORCE = (
    "Every engine that served these requests already enforces the policy.",
    [
        "So their requests were decided again under today's policy. A difference comes from a change of "
        "policy, a request that escaped enforcement, or the prediction's own error. To assess a new engine "
        "before it enforces, run it in observe mode."
    ],
)
_NO_REQUESTS = (
    "No engine served a request in this period, so there is nothing to predict from.",
    ["Choose another period, or run an engine in observe mode and send it your usual traffic."],
)
_SERIES = {"hit_rate_before": "Now", "hit_rate_after": "Enforced"}
_COLOURS = {"Now": charts.GREY, "Enforced": charts.BLUE}
_CHARTED_PROJECTS = 12


def draw(context: PageContext) -> None:
    filters = context.filters(zone=False)
    project = choose_project(context, filters)

    def run() -> tuple[Report, bool]:
        observed = context.report("readiness", filters=filters, project=project)
        if observed.value("requests"):
            return observed, False
        return context.report("readiness", filters=filters, project=project, all_engines=True), True

    found = (
        run() if is_small_ledger(context) else run_on_demand(context, filters, _INTRODUCTION, run, project)
    )
    if found is None:
        return
    report, all_enforce = found
    draw_coverage(report.coverage)
    if all_enforce:
        markup.notice("info", *(_ALL_ENFORCE if report.value("requests") else _NO_REQUESTS))
    if report.value("requests"):
        draw_summary(summarize_readiness(report))
    for warning in report.file_warnings:
        markup.notice("warning", warning)
    projects, best_changes = report.table("projects"), report.table("best_changes")
    if not projects.rows:
        return
    draw_figures(context, [each for each in report.figures if not each.detail], behind="#projects-rows")
    draw_table(context, best_changes, keys=visible_columns(best_changes, "unrefused_requests"))
    markup.heading("Hit rate of the projects that lose most")
    bars = [
        (project_name(context, row), series, round(100 * (row[key] or 0.0), 1))
        for row in projects.rows[:_CHARTED_PROJECTS]
        for key, series in _SERIES.items()
    ]
    draw_bars(bars, _COLOURS, "percent", "Each project's hit rate now, and as predicted under enforcement")
    draw_table(context, projects)
    example = {"request_id": lambda row: url.link("lineage", {"request": row["request"]})}
    draw_table(context, report.table("shared_prompts"), links=example)
    draw_downloads(context, report, "readiness")
    draw_notes(report, notes=[each for each in report.notes if each not in report.file_warnings])


VIEW = View("readiness", "Readiness", "Engineering", draw, order=13, reports=("readiness",))
