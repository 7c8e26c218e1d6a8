"""Whose non-public cached state served whom."""

import streamlit as st

from dashboards.parts import charts, markup, url
from dashboards.parts.files import draw_files
from dashboards.parts.report import draw_coverage, draw_figures, draw_notes
from dashboards.parts.tables import draw_table, page_of
from dashboards.parts.visit import Visit
from dashboards.views import View
from ledger.core.times import iso
from ledger.reports.exposures import CHOICES, Narrowing, exposures
from ledger.reports.reader import Reader
from ledger.reports.shape import Page, Report, Table

_CHARTS = (
    ("tokens", "Exposed tokens by day", charts.BLUE),
    ("violation_tokens", "Of those, in violation", charts.RED),
)


def draw(visit: Visit) -> None:
    filters, only = visit.filters(), _narrowing(visit)

    def ask(reader: Reader, page: Page) -> Report:
        return exposures(reader, filters, page, only)

    report = ask(visit.reader, page_of("exposures"))
    draw_coverage(report.coverage)
    if report.value("exposures") or report.coverage.complete:
        draw_figures(visit, report.figures)
    draw_files(visit, report, "exposures")
    if report.value("exposures"):
        _by_day(report.table("days"))
    draw_table(visit, report.table("pairs"))
    if report.value("exposures"):
        for key in ("owners", "consumers", "sensitivities", "scopes", "places"):
            draw_table(visit, report.table(key))
        keys = ("at_ms", "owner", "writer_entity", "consumer", "type", "tokens", "violation", "undecided")
        draw_table(
            visit, report.table("entries"), name="exposures", keys=(*keys, "request", "entry"), ask=ask
        )
    draw_notes(report)


def _narrowing(visit: Visit) -> Narrowing:
    options = {"owner": visit.entities, "consumer": visit.entities, "place": visit.places}
    options |= {key: {each: each.capitalize() for each in choices} for key, choices in CHOICES.items()}
    with st.expander("Narrow down", expanded=any(map(url.value, options))), st.container(horizontal=True):
        chosen = {
            key: url.select(key.capitalize(), key, {"": "Any", **each}) for key, each in options.items()
        }
    return Narrowing(**chosen)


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
