"""The Exposures page: whose non-public cached state was served to whom."""

from functools import partial

import streamlit as st

from cacheledger.core.times import format_instant
from dashboards.components import charts, drilldown, markup, url
from dashboards.components.downloads import draw_downloads
from dashboards.components.heat_map import draw_heat_map
from dashboards.components.page_context import PageContext
from dashboards.components.report import draw_coverage, draw_figures, draw_notes
from dashboards.components.tables import draw_csv_download, draw_table, requested_page
from dashboards.views import View
from ledger.reports.compliance.exposures import CHOICES
from ledger.reports.menus import known_entities
from ledger.reports.model import Table

_CHARTS = (
    ("tokens", "Exposed tokens by day", charts.BLUE),
    ("violation_tokens", "Of those, in violation", charts.RED),
)
_BREAKDOWNS = {
    "owners": "Owner",
    "consumers": "Recipient",
    "pairs": "Owner and recipient",
    "sensitivities": "Sensitivity",
    "scopes": "Scope",
    "places": "Jurisdiction",
}
_MENU_LABELS = {"consumer": "Recipient"}
_VERDICTS = {f"{verdict}_tokens": verdict for verdict in CHOICES["verdict"]}
_ENTRY_COLUMNS = (
    "at_ms",
    "owner",
    "consumer",
    "type",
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
    draw_figures(context, report.figures if found or report.coverage.complete else [], links)
    if only or not found:
        draw_entries()
    if found:
        pairs, days = report.table("pairs"), report.table("days")
        if len(pairs.rows) > 1 or not only:
            draw_heat_map(context, pairs.rows, link)
            draw_csv_download(context, pairs, "heat-map")
        if len(days.rows) > 1:
            _draw_daily_charts(days)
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


def _draw_filter_menus(context: PageContext) -> dict[str, str]:
    entities = known_entities(context.reader, context.entities)
    options = {"owner": entities, "consumer": entities, "place": context.places}
    options |= {key: drilldown.labels_for(choices) for key, choices in CHOICES.items()}
    return drilldown.draw_filter_menus(
        "exposures", {key: (_MENU_LABELS.get(key, key.capitalize()), each) for key, each in options.items()}
    )


def _draw_daily_charts(days: Table) -> None:
    """Two charts, since on one scale a violation would be too small to see."""
    day = charts.DAY | {"timeUnit": "utcyearmonthdate", "title": "Day (UTC)"}
    tokens = {"field": "tokens", "type": "quantitative", "title": "Tokens"}
    encoding = {
        "x": day | {"axis": charts.DAY_AXIS},
        "y": tokens | {"axis": {"format": "~s"}},
        "tooltip": {"field": "words"},
    }
    for column, (key, title, colour) in zip(st.columns(len(_CHARTS), gap="large"), _CHARTS, strict=True):
        by_day = {format_instant(row["day_ms"])[:10]: row[key] for row in days.rows}
        rows = [
            {"day": date, "tokens": count, "words": f"{count:,} tokens on {date}"}
            for date, count in by_day.items()
        ]
        with column:
            markup.heading(title)
            charts.draw_chart(rows, {"mark": {"type": "bar", "color": colour}, "encoding": encoding}, title)


VIEW = View("exposures", "Exposures", "Compliance", draw, order=20, reports=("exposures",))
