"""Draws any report: its coverage first, then figures with their definitions, tables and notes.

Each function draws one element whether or not it has data. The browser identifies later elements by their
position, and would otherwise recreate them, losing an open menu or half-typed text.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import streamlit as st

from cacheledger.core.currencies import round_money
from dashboards.components import markup
from dashboards.components.markup import Html, tag
from dashboards.components.page_context import PageContext, PageLoader
from dashboards.components.previous_period import EarlierFigures
from dashboards.components.tables import draw_table
from ledger.analytics.coverage import Coverage
from ledger.reports.model import NUMERIC_KINDS, Column, Figure, Report

_MAX_GAPS_SHOWN = 20


def draw_report(context: PageContext, report: Report, ask: PageLoader | None = None) -> None:
    """Draws everything not marked as a detail. A page with its own layout calls the functions below."""
    draw_coverage(report.coverage)
    figures = [figure for figure in report.figures if not figure.detail]
    listed = [table for table in report.tables if not table.detail and table.rows]
    entries = next((table for table in listed if table.page), listed[0] if listed else None)
    draw_figures(context, figures, behind=f"#{entries.key}-rows" if entries else None)
    for table in report.tables:
        if not table.detail:
            draw_table(context, table, ask=ask)
    draw_notes(report)


def draw_coverage(coverage: Coverage) -> None:
    tone: markup.Tone = "good" if coverage.complete else "warning"
    body = tag("p", coverage.headline)
    if gaps := [gap.explanation for gap in coverage.holes]:
        more = [f"And {len(gaps) - _MAX_GAPS_SHOWN:,} more."] if len(gaps) > _MAX_GAPS_SHOWN else []
        listed = tag("ul", *(tag("li", line) for line in (*gaps[:_MAX_GAPS_SHOWN], *more)))
        body = tag("details", tag("summary", f"{coverage.headline} See what is missing."), listed)
    caveats = (markup.boxed("info", tag("p", caveat)) for caveat in coverage.caveats)
    markup.show(tag("div", *caveats, markup.boxed(tone, body), css="cl-stack"))


def draw_figures(
    context: PageContext,
    figures: Sequence[Figure],
    links: Mapping[str, str] | None = None,
    behind: str | None = None,
    earlier: EarlierFigures = (),
) -> None:
    """`links` maps a figure's key to the URL of its entries. `behind` is the URL for every other figure.

    To link to a table on the same page, use `#NAME-rows`. `earlier` comes from `earlier_figures`.
    """
    if figures:
        values = {figure.key: figure.value for figure in figures}
        cards = (
            _figure_card(context, figure, values, (links or {}).get(figure.key, behind), earlier)
            for figure in figures
        )
        markup.show(tag("div", *cards, css="cl-cards"))
    else:
        st.empty()


def draw_notes(*reports: Report, notes: Iterable[str] | None = None) -> None:
    """Draws `notes`, or by default the reports' own, and then the definition of each figure and column."""
    if lines := [note for report in reports for note in report.notes] if notes is None else list(notes):
        markup.show(*(tag("p", line, css="cl-quiet cl-note") for line in lines))
    terms: list[Figure | Column] = [figure for report in reports for figure in report.figures]
    terms += [column for report in reports for table in report.tables for column in table.columns]
    if defined := {term.label: term.definition for term in terms if term.definition}:
        entries = (markup.join([tag("dt", label), tag("dd", defined[label])]) for label in sorted(defined))
        markup.show(tag("details", tag("summary", "Definitions"), tag("dl", *entries), css="cl-quiet"))


def _figure_text(context: PageContext, figure: Figure, values: Mapping[str, object]) -> str:
    value = figure.value
    if value is None:
        return "Not known"
    if figure.kind == "money" and figure.unit:
        value = round_money(value, figure.unit) or value  # An amount that rounds to zero must not look free.
    return context.words(figure.key, figure.kind, {**values, figure.key: value})


def _earlier_lines(context: PageContext, figure: Figure, earlier: EarlierFigures) -> Iterator[Html]:
    for period, figures in earlier if figure.kind in NUMERIC_KINDS else ():
        for then in (each for each in figures if (each.key, each.unit) == (figure.key, figure.unit)):
            text = _figure_text(context, then, {each.key: each.value for each in figures})
            yield tag("p", f"{period}: {text}", css="cl-quiet cl-earlier")


def _figure_card(
    context: PageContext,
    figure: Figure,
    values: Mapping[str, object],
    link: str | None,
    earlier: EarlierFigures,
) -> Html:
    unit = {"tokens": "tokens", "time": context.zone.key}.get(figure.kind, figure.unit)
    shown = context.anchor(_figure_text(context, figure, values), link)
    beside = [" ", tag("small", unit)] if unit and figure.value is not None else []
    defined = "cl-defined" if figure.definition else ""
    size = "cl-value cl-words cl-long" if figure.kind in ("text", "id", "time") else "cl-value"
    return tag(
        "div",
        tag("p", tag("span", figure.label, css=defined, title=figure.definition), css="cl-quiet"),
        tag("p", shown, *beside, css=size),
        *_earlier_lines(context, figure, earlier),
        css="cl-card",
        data_figure=figure.key,
    )
