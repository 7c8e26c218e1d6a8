"""The Cache-busters page: segments that keep changing and come before stable ones."""

from functools import partial

from dashboards.components import charts, markup, url
from dashboards.components.bar_chart import draw_bars
from dashboards.components.layout import Row, draw_links, draw_summary
from dashboards.components.on_demand import is_small_ledger, run_on_demand
from dashboards.components.page_context import PageContext
from dashboards.components.project_filter import choose_project, link_to_project, link_with_project
from dashboards.components.prompt_bar import prompt_bar
from dashboards.components.report import draw_coverage, draw_figures, draw_notes
from dashboards.components.tables import draw_table, requested_page
from dashboards.views import View
from ledger.analytics.reader import Filters
from ledger.reports.model import Report

_ABOUT = "A cache-buster is a segment that keeps changing, such as a timestamp, ahead of text that does not."
_SAVED = "Would save (an estimate)"


def draw(context: PageContext) -> None:
    filters = context.filters()
    project = choose_project(context, filters)

    def work() -> tuple[Report, Report | None]:
        report = context.report("busters", filters=filters, project=project)
        rows = report.table("busters").rows
        return report, context.report("lineage", request_id=rows[0]["request"]) if rows else None

    description = f"{_ABOUT} Compare the newest prompts to find them. It takes a few seconds."
    found = (
        work() if is_small_ledger(context) else run_on_demand(context, filters, description, work, project)
    )
    if found is None:
        return
    report, example = found
    table = report.table("busters")
    draw_coverage(report.coverage)
    draw_summary(_ABOUT, " All that follows it is computed again.")
    draw_figures(
        context, report.figures, {"compared_requests": link_with_project("lineage")}, "#busters-rows"
    )
    if example:
        _draw_costliest(context, table.rows[0], example)
    if len(table.rows) > 1:
        markup.heading("What each reordering would save")
        bars = [(_buster_name(context, row), _SAVED, row["saved_tokens"]) for row in table.rows]
        draw_bars(list({bar[0]: bar for bar in bars}.values()), {_SAVED: charts.BLUE}, "tokens", _SAVED)
    links = {"project": partial(link_to_project, "misses")}
    draw_table(context, table, links=links)
    if (unmovable := report.table("unmovable")).rows:
        draw_table(context, unmovable, links=links)
    elif not table.rows:
        _draw_changed_prefixes(context, filters, project)
    draw_notes(report)


def _draw_changed_prefixes(context: PageContext, filters: Filters, project: str | None) -> None:
    """Why it missed also sends readers here for changes that fingerprints cannot show."""
    load = context.page_loader("missed-requests", filters=filters, cause="changed_prefix", project=project)
    table = load(context.reader, requested_page("requests")).table("requests")
    if table.total_rows:
        markup.remark(
            "The engines did see known text behind a changed prefix, in the requests below. The change is "
            "inside a segment, or in a prompt that was not compared. Open a request to see where it starts."
        )
        draw_table(context, table, ask=load)


def _buster_name(context: PageContext, row: Row) -> str:
    named = [context.words(key, "text", row) for key in ("project", "agent", "engine") if row[key]]
    whose = context.words("entity", "text", row) if row["entity"] else "Several entities"
    return f"{' / '.join([whose, *named])}, segment {row['segment']}"


def _draw_costliest(context: PageContext, row: Row, example: Report) -> None:
    markup.heading(f"The costliest: {_buster_name(context, row)}")
    kind = context.words("type", "text", row).lower()
    explanation = (
        f"This {kind} segment had {row['versions']:,} different texts in {row['requests']:,} requests, "
        f"so {row['stranded_tokens']:,} tokens behind it were computed again. "
    )
    markup.show(markup.tag("p", explanation, markup.tag("strong", row["advice"])))
    markup.show(*prompt_bar(context, example, range(row["segment"], row["last_segment"] + 1)))
    draw_links(context, {"Open this example": url.link("lineage", {"request": row["request"]})})


VIEW = View(
    "busters",
    "Cache-busters",
    "Engineering",
    draw,
    order=6,
    reports=("busters", "lineage", "missed-requests"),
)
