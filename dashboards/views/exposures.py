"""Whose non-public cached state served whom."""

from functools import partial

import streamlit as st

from dashboards.parts import charts, drill, markup, url
from dashboards.parts.files import draw_files
from dashboards.parts.heat_map import draw_heat_map
from dashboards.parts.report import draw_coverage, draw_figures, draw_notes
from dashboards.parts.tables import download, draw_table, page_of
from dashboards.parts.visit import Visit
from dashboards.views import View
from ledger.core.times import iso
from ledger.reading.reader import Reader
from ledger.reports.compliance.exposures import CHOICES, Narrowing, exposures
from ledger.reports.menus import known_entities
from ledger.reports.shape import Page, Report, Table

_CHARTS = (
    ("tokens", "Exposed tokens by day", charts.BLUE),
    ("violation_tokens", "Of those, in violation", charts.RED),
)
_BREAKDOWNS = {
    "owners": "Owner",
    "consumers": "Consumer",
    "pairs": "Owner and consumer",
    "sensitivities": "Sensitivity",
    "scopes": "Scope",
    "places": "Jurisdiction",
}
_VERDICTS = {f"{verdict}_tokens": verdict for verdict in CHOICES["verdict"]}
_ENTRIES = ("at_ms", "owner", "consumer", "type", "tokens", "violation", "undecided", "request", "entry")


def draw(visit: Visit) -> None:
    filters, only = visit.filters(), _narrowing(visit)

    def ask(reader: Reader, page: Page) -> Report:
        return exposures(reader, filters, page, Narrowing(**only))

    def link(row: drill.Row, verdict: str = "") -> str:
        like = drill.of(row, *(key for key in ("owner", "consumer", "sensitivity") if key in row))
        return url.link("exposures", only | like | ({"verdict": verdict} if verdict else {}))

    def counted(key: str, row: drill.Row) -> str | None:
        return link(row, _VERDICTS.get(key, "")) if row[key] else None

    def entries() -> None:
        draw_table(visit, report.table("entries"), name="exposures", keys=_ENTRIES, ask=ask)

    report = ask(visit.reader, page_of("exposures"))
    found = report.value("exposures")
    draw_coverage(report.coverage)
    links = {"exposures": "#exposures-rows", "tokens": "#exposures-rows"}
    links |= {key: link({}, verdict) for key, verdict in _VERDICTS.items() if report.value(key)}
    draw_figures(visit, report.figures if found or report.coverage.complete else [], links)
    if only or not found:
        entries()
    if found:
        pairs, days = report.table("pairs"), report.table("days")
        if len(pairs.rows) > 1 or not only:
            draw_heat_map(visit, pairs.rows, link)
            download(visit, pairs, "heat-map")
        if len(days.rows) > 1:
            _by_day(days)
            download(visit, days, "days")
        with st.container(width=260, key="breakdown"):
            by = url.select("Break down by", "by", _BREAKDOWNS, "sensitivities")
        behind = {key: partial(counted, key) for key in ("exposures", *_VERDICTS)}
        # No narrowing gives exactly a row of scopes or of places.
        draw_table(visit, report.table(by), links={} if by in ("scopes", "places") else behind)
        if not only:
            entries()
    draw_files(visit, report, "exposures")
    draw_notes(report)


def _narrowing(visit: Visit) -> dict[str, str]:
    entities = known_entities(visit.reader, visit.entities)
    options = {"owner": entities, "consumer": entities, "place": visit.places}
    options |= {key: drill.spelt(choices) for key, choices in CHOICES.items()}
    return drill.narrow("exposures", {key: (key.capitalize(), each) for key, each in options.items()})


def _by_day(days: Table) -> None:
    """Two charts, since on one scale a violation would be too small to see."""
    day = charts.DAY | {"timeUnit": "utcyearmonthdate", "title": "Day (UTC)"}
    tokens = {"field": "tokens", "type": "quantitative", "title": "Tokens"}
    encoding = {
        "x": day | {"axis": charts.DAY_AXIS},
        "y": tokens | {"axis": {"format": "~s"}},
        "tooltip": {"field": "words"},
    }
    for column, (key, title, colour) in zip(st.columns(len(_CHARTS), gap="large"), _CHARTS, strict=True):
        rows = [
            {"day": date, "tokens": row[key], "words": f"{row[key]:,} tokens on {date}"}
            for row in days.rows
            for date in [iso(row["day_ms"])[:10]]
        ]
        with column:
            markup.heading(title)
            charts.draw_chart(rows, {"mark": {"type": "bar", "color": colour}, "encoding": encoding}, title)


VIEW = View("exposures", "Exposures", "Compliance", draw, order=20)
