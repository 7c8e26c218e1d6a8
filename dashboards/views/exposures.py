"""The Exposures page: whose non-public cached state was served to whom."""

from functools import partial

import streamlit as st

from dashboards.components import charts, drilldown, markup, url
from dashboards.components.charts import DailyChart
from dashboards.components.downloads import draw_downloads
from dashboards.components.finding_groups import draw_finding_groups
from dashboards.components.heat_map import draw_heat_map
from dashboards.components.layout import draw_summary
from dashboards.components.page_context import PageContext
from dashboards.components.report import draw_coverage, draw_figures, draw_notes
from dashboards.components.tables import draw_csv_download, draw_table, requested_page
from dashboards.views import View
from ledger.analytics.reader import Filters
from ledger.reports.compliance.exposures import CHOICES
from ledger.reports.compliance.findings import ANY_REUSE
from ledger.reports.menus import known_entities
from ledger.reports.model import Table

_BREAKDOWNS = {
    "owners": "Owner",
    "consumers": "Recipient",
    "pairs": "Owner and recipient",
    "sensitivities": "Sensitivity",
    "scopes": "Scope",
    "places": "Jurisdiction",
}
_MENU_LABELS = {"consumer": "Recipient", "place": "Jurisdiction"}
_VERDICTS = {"violations": "violation", "violation_tokens": "violation", "unknowns": "undecided"}
_ENTRY_COLUMNS = (
    "at_ms",
    "sensitivity",
    "owner",
    "writer_entity",
    "consumer",
    "tokens",
    "violation",
    "undecided",
    "request",
    "entry",
)


def draw(context: PageContext) -> None:
    filters, only = context.filters(), _draw_filter_menus(context)
    load = context.page_loader("exposures", filters=filters, **only)

    def link(row: drilldown.Row, verdict: str = "") -> str:
        like = drilldown.query_for_row(
            row, *(key for key in ("owner", "consumer", "sensitivity") if key in row)
        )
        return url.link("exposures", only | like | ({"verdict": verdict} if verdict else {}))

    def count_link(key: str, row: drilldown.Row) -> str | None:
        return link(row, _VERDICTS.get(key, "")) if row[key] else None

    def draw_entries() -> None:
        draw_table(context, report.table("entries"), name="exposures", keys=_ENTRY_COLUMNS, ask=load)

    report = load(context.reader, requested_page("exposures"))
    found = report.value("exposures")
    draw_coverage(report.coverage)
    links = {"exposures": "#exposures-rows", "tokens": "#exposures-rows"}
    links |= {key: link({}, verdict) for key, verdict in _VERDICTS.items() if report.value(key)}
    draw_summary(*report.introduction)
    tokens = ("tokens", f"{only.get('verdict')}_tokens")
    figures = [each for each in report.figures if each.kind == "count" or each.key in tokens]
    earlier = drilldown.figures_before(context, "exposures", filters, only)
    draw_figures(context, figures if found or report.coverage.complete else [], links, earlier=earlier)
    if only or not found:
        draw_entries()
    elif report.value("violations"):
        _draw_violations(context, filters)
    if found:
        pairs, days = report.table("pairs"), report.table("days")
        if len(pairs.rows) > 1 or not only:
            draw_heat_map(context, pairs.rows, link)
            draw_csv_download(context, pairs, "heat-map")
        if len(days.rows) > 1:
            _draw_daily_charts(context, days)
            draw_csv_download(context, days, "days")
        with st.container(width=260, key="breakdown"):
            by = url.select("Break down by", "by", _BREAKDOWNS, "sensitivities")
        count_links = {key: partial(count_link, key) for key in ("exposures", *_VERDICTS)}
        # No filter selects exactly one row of scopes or of jurisdictions, so those rows have no links.
        draw_table(context, report.table(by), links={} if by in ("scopes", "places") else count_links)
        if not only:
            draw_entries()
    draw_downloads(context, report, "exposures")
    draw_notes(report)


def _draw_violations(context: PageContext, filters: Filters) -> None:
    broken = context.report("findings", filters=filters, verdict="violation", code=ANY_REUSE, page_size=1)
    draw_finding_groups(context, broken.table("groups"), "The rules that were broken, most severe first")


def _draw_filter_menus(context: PageContext) -> dict[str, str]:
    entities = known_entities(context.reader, context.entities)
    options = {"owner": entities, "consumer": entities, "place": context.places}
    options |= {key: drilldown.labels_for(choices) for key, choices in CHOICES.items()}
    return drilldown.draw_filter_menus(
        "exposures", {key: (_MENU_LABELS.get(key, key.capitalize()), each) for key, each in options.items()}
    )


def _draw_daily_charts(context: PageContext, days: Table) -> None:
    """Two charts, since on one scale a violation would be too small to see."""
    markup.heading("Over time")
    daily = [
        DailyChart("Reuses by day", days.rows, "exposures", "reuses"),
        DailyChart("Of those, the ones that broke a rule", days.rows, "violations", "reuses", charts.RED),
    ]
    charts.draw_daily_charts(daily, context.zone)


VIEW = View("exposures", "Exposures", "Compliance", draw, order=20, reports=("exposures",))
