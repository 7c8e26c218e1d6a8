"""The Findings page: violations of the policy and undecided cases, each with its request."""

from typing import get_args

from cacheledger.core.scopes import Sensitivity
from dashboards.components import charts, drilldown, markup, url
from dashboards.components.charts import DailyChart
from dashboards.components.downloads import draw_downloads
from dashboards.components.finding_groups import KIND_COLUMNS, VERDICT_LABELS, draw_finding_groups
from dashboards.components.page_context import PageContext
from dashboards.components.report import draw_coverage, draw_figures, draw_notes
from dashboards.components.tables import draw_table, requested_page
from dashboards.views import View
from ledger.reports.compliance.findings import ANY_PLACE, ANY_REUSE, CHOICES
from ledger.reports.display_names import FINDING_TITLES
from ledger.reports.menus import known_entities

_FIGURE_FILTERS = {
    "critical": {"severity": "critical"},
    "high": {"severity": "high"},
    "violations": {"verdict": "violation"},
    "unknowns": {"verdict": "unknown"},
    "prevented": {"verdict": "prevented"},
}


def draw(context: PageContext) -> None:
    filters, only = context.filters(), _draw_filter_menus(context)
    load = context.page_loader("findings", filters=filters, **only)

    def draw_entries() -> None:
        keys = (*KIND_COLUMNS, "at_ms", "tokens", "request", "entry")
        draw_table(context, report.table("entries"), name="findings", keys=keys, ask=load)

    report = load(context.reader, requested_page("findings"))
    groups = report.table("groups")
    draw_coverage(report.coverage)
    links = {
        key: url.link("findings", only | more) for key, more in _FIGURE_FILTERS.items() if report.value(key)
    }
    earlier = drilldown.figures_before(context, "findings", filters, only)
    draw_figures(
        context, report.figures if groups.rows or report.coverage.complete else [], links, earlier=earlier
    )
    if only and groups.rows:
        draw_entries()
    draw_finding_groups(context, groups)
    if len(days := report.table("days").rows) > 1:
        markup.heading("Over time")
        daily = [
            DailyChart("Findings by day", days, "findings", "findings"),
            DailyChart("Of those, violations", days, "violations", "violations", charts.RED),
        ]
        charts.draw_daily_charts(daily, context.zone)
    if groups.rows and not only:
        draw_entries()
    draw_downloads(context, report, "findings")
    draw_notes(report)


def _draw_filter_menus(context: PageContext) -> dict[str, str]:
    codes = {code: FINDING_TITLES.get(code, code) for code in CHOICES["code"]} | {
        ANY_PLACE: "Any about a jurisdiction",
        ANY_REUSE: "Any about a reuse",
    }
    entities = known_entities(context.reader, context.entities)
    menus: dict[str, drilldown.FilterMenu] = {
        "severity": ("Severity", drilldown.labels_for(CHOICES["severity"])),
        "verdict": ("Verdict", VERDICT_LABELS),
        "code": ("Finding", codes),
        "sensitivity": ("Sensitivity", drilldown.labels_for(get_args(Sensitivity))),
        "engine": ("Engine", context.engines),
        "owner": ("Owner", entities),
        "writer_entity": ("Writer", entities),
        "consumer": ("Recipient", entities),
    }
    return drilldown.draw_filter_menus("findings", menus)


VIEW = View("findings", "Findings", "Compliance", draw, order=10, reports=("findings",))
