"""The Overview page: the worst finding, four verdicts, the period's totals and trends, and the engines."""

from collections.abc import Sequence
from functools import partial

import streamlit as st

from cacheledger.core.errors import NotFound
from cacheledger.core.times import END_OF_TIME_MS, to_datetime
from dashboards.components import charts, markup, url
from dashboards.components.cells import SEVERITY_TONES
from dashboards.components.charts import DailyChart
from dashboards.components.layout import draw_links, format_month
from dashboards.components.markup import Html, tag
from dashboards.components.page_context import PageContext
from dashboards.components.previous_period import earlier_figures
from dashboards.components.report import draw_coverage, draw_figures, draw_notes
from dashboards.components.status_cards import status_card
from dashboards.components.tables import draw_table
from dashboards.views import View
from ledger.analytics.coverage import has_only_imports
from ledger.analytics.query_cache import CachingReader
from ledger.analytics.reader import Filters
from ledger.reports.catalogue import find_report
from ledger.reports.catalogue.runner import run_report
from ledger.reports.compliance.cases import describe_open_cases
from ledger.reports.model import Figure, Report

_ENGINE_COLUMNS = ("engine", "replica", "engine_place", "state", "last_at", "model", "mode")


def draw(context: PageContext) -> None:
    filters = context.filters()
    traffic = context.report("traffic-totals", filters=filters)
    findings = _run_if_permitted(context, "findings-status", filters)
    draw_coverage(traffic.coverage)
    most_urgent = st.container()
    markup.show(tag("div", *_status_cards(context, filters, findings), css="cl-cards"))

    markup.heading("Traffic")
    figures = [each for each in _totals(context, filters, traffic) if not each.detail]
    earlier = earlier_figures(context, filters, partial(_totals, context))
    draw_figures(
        context, figures, _figure_links(context, traffic), url.link("spend", {"by": "request"}), earlier
    )
    _draw_trends(context, filters)
    entity_links = {
        "entity": lambda row: row["entity"] and url.link("", {"entity": row["entity"]}),
        "hit_rate": lambda row: row["entity"] and url.link("misses", {"entity": row["entity"]}),
    }
    draw_table(context, traffic.table("entities"), links=entity_links)
    draw_links(context, {"See the hit rate of each project": url.link("misses")})

    fleet = context.report("engines", filters=filters)
    if not has_only_imports(context.reader):
        draw_table(context, fleet.table("replicas"), title="Engines", keys=_ENGINE_COLUMNS)
    draw_notes(Report(traffic.title, traffic.coverage, figures, traffic.tables), fleet)
    with most_urgent:  # Counting cases reads every finding, so the rest of the page does not wait for it.
        _draw_most_urgent(context, filters, findings)


def _draw_most_urgent(context: PageContext, filters: Filters, findings: Report | None) -> None:
    if not (findings and findings.value("findings")):
        return
    severity, lines = findings.value("severity"), []
    if severity:
        link = tag("a", "See it", href=url.link("findings", {"severity": severity}))
        lines.append(tag("p", f"{findings.value('worst')} ", link))
    if cases := _run_if_permitted(context, "cases", filters):
        link = tag("a", "Work the cases", href=url.link("cases"))
        lines.append(tag("p", f"{describe_open_cases(cases)} ", link))
    markup.show(markup.boxed(SEVERITY_TONES[severity or "low"], *lines))


def _status_cards(context: PageContext, filters: Filters, findings: Report | None) -> list[Html]:
    cards = []
    if findings:
        cards.append(status_card(context, findings, {"See the findings": url.link("findings")}))
    if status := _run_if_permitted(context, "budgets-status", filters, month=_chosen_month(context, filters)):
        month = status.value("month")
        links = {f"Budgets for {format_month(month)}": url.link("budgets", {"month": month})}
        cards.append(status_card(context, status, links))
    if status := _run_if_permitted(context, "engines-status", filters):
        if status.value("cause") == "paused":
            links = {"See where reuse is paused": url.link("controls")}
        else:
            links = {"See the engines": url.link("engines")}
        cards.append(status_card(context, status, links))
    status = context.report("coverage-status", filters=filters)
    return [*cards, status_card(context, status, {"See the audit trail": url.link("audit")})]


def _totals(context: PageContext, filters: Filters, traffic: Report | None = None) -> Sequence[Figure]:
    figures = list((traffic or context.report("traffic-totals", filters=filters)).figures)
    if exposure := _run_if_permitted(context, "exposure-totals", filters):
        figures += exposure.figures
    if cost := _run_if_permitted(context, "cost-totals", filters):
        figures += [
            each._replace(detail=not each.value) if each.key == "unpriced_tokens" else each
            for each in cost.figures
        ]
    return figures


def _draw_trends(context: PageContext, filters: Filters) -> None:
    traffic = context.report("traffic-trend", filters=filters)
    days = traffic.table("days").rows
    trends = [
        DailyChart("Requests by day", days, "requests", "requests"),
        DailyChart("Hit rate by day", days, "hit_rate", "%", charts.GREEN),
    ]
    cost = _run_if_permitted(context, "cost-trend", filters)
    if cost and (currency := cost.value("currency")):
        trends.append(
            DailyChart(
                f"Cost by day, in {currency}", cost.table("days").rows, "cost", currency, charts.ORANGE
            )
        )
    with st.container(gap="xsmall"):
        if len(days) > 1:
            charts.draw_daily_charts(trends, context.zone)
            for note in traffic.notes:
                markup.remark(note)


def _chosen_month(context: PageContext, filters: Filters) -> str | None:
    """The month of the last chosen day that has begun. A period with no end leaves it to the report."""
    period = filters.period
    if period.end == END_OF_TIME_MS:
        return None
    last = max(period.start, min(period.end - 1, context.reader.now))
    return f"{to_datetime(last, context.zone):%Y-%m}"


def _figure_links(context: PageContext, traffic: Report) -> dict[str, str]:
    """Links each figure but cost to the rows behind it, on a page that this user may open."""
    links = {
        f"{each}_tokens": url.link("exposures", {"verdict": each}) for each in ("out_of_scope", "undecided")
    }
    if context.can_open(requests := url.link("lineage")):
        links |= {figure.key: requests for figure in traffic.figures}
    if context.can_open(url.link("misses")):
        links["hit_rate"] = url.link("misses")
    return links


def _run_if_permitted(
    context: PageContext, name: str, filters: Filters, **arguments: object
) -> Report | None:
    """Runs a report with its own rights, which the user may hold for fewer entities, or not at all."""
    viewer = context.principal.with_any(*find_report(name).rights)
    if viewer is None:
        return None
    if viewer == context.reader.viewer:
        return context.report(name, filters=filters, **arguments)
    with CachingReader(context.reader.ledger, viewer, wait=False) as reader:
        try:
            return run_report(reader, context.principal, name, filters=filters, **arguments)
        except NotFound:  # The entity filter names an entity that this right does not cover.
            return None


VIEW = View(
    "overview",
    "Overview",
    "",
    draw,
    reports=("traffic-totals", "engines", "coverage-status"),
    shows_spend=True,
)
