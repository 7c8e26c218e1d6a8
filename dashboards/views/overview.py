"""The Overview page: four verdicts, the period's totals, and the engines."""

from collections.abc import Callable
from functools import partial

from dashboards.access import session
from dashboards.components import markup, url
from dashboards.components.layout import format_month
from dashboards.components.markup import Html, tag
from dashboards.components.page_context import PageContext
from dashboards.components.report import draw_coverage, draw_figures, draw_notes
from dashboards.components.status_cards import status_card
from dashboards.components.tables import draw_table
from dashboards.views import View
from ledger.analytics.query_cache import CachingReader
from ledger.analytics.reader import Filters, LedgerReader
from ledger.reports.catalogue import find_report
from ledger.reports.engineering.engines import engines
from ledger.reports.model import Report
from ledger.reports.status import budgets_status, coverage_status, engines_status, findings_status
from ledger.reports.summary import cost_totals, exposure_totals, traffic_totals

_ENGINE_COLUMNS = ("engine", "replica", "engine_place", "state", "last_at", "model", "mode")


def draw(context: PageContext) -> None:
    filters = context.filters()
    traffic = traffic_totals(context.reader, filters)
    draw_coverage(traffic.coverage)
    markup.show(tag("div", *_status_cards(context, filters), css="cl-cards"))

    markup.heading("Traffic")
    figures, links = list(traffic.figures), _traffic_links(context, traffic)
    if exposure := _run_if_permitted(context, "exposure-totals", exposure_totals, filters):
        figures += exposure.figures
        links["out_of_scope_tokens"] = url.link("exposures", {"verdict": "out_of_scope"})
        links["undecided_tokens"] = url.link("exposures", {"verdict": "undecided"})
    if cost := _run_if_permitted(context, "cost-totals", cost_totals, filters):
        figures += [each for each in cost.figures if each.value or each.key != "unpriced_tokens"]
        links |= {each.key: url.link("spend", {"by": "request"}) for each in cost.figures}
    figures = [each for each in figures if not each.detail]
    draw_figures(context, figures, links)
    entity = {"entity": lambda row: url.link("", {"entity": row["entity"]}) if row["entity"] else None}
    draw_table(context, traffic.table("entities"), links=entity)

    fleet = engines(context.reader, filters)
    draw_table(context, fleet.table("replicas"), title="Engines", keys=_ENGINE_COLUMNS)
    draw_notes(Report(traffic.title, traffic.coverage, figures, traffic.tables), fleet)


def _status_cards(context: PageContext, filters: Filters) -> list[Html]:
    cards = []
    if status := _run_if_permitted(context, "findings-status", findings_status, filters):
        links = {"See the findings": url.link("findings"), "Work the cases": url.link("cases")}
        cards.append(status_card(context, status, links))
    for_month = partial(budgets_status, month=context.month())
    if status := _run_if_permitted(context, "budgets-status", for_month, filters):
        month = status.value("month")
        links = {f"Budgets for {format_month(month)}": url.link("budgets", {"month": month})}
        cards.append(status_card(context, status, links))
    if status := _run_if_permitted(context, "engines-status", engines_status, filters):
        if status.value("cause") == "paused":
            links = {"See the kill switches": url.link("controls")}
        else:
            links = {"See the engines": url.link("engines")}
        cards.append(status_card(context, status, links))
    status = coverage_status(context.reader, filters)
    return [*cards, status_card(context, status, {"See the audit trail": url.link("audit")})]


def _traffic_links(context: PageContext, traffic: Report) -> dict[str, str]:
    """Links each figure to the requests behind it, on a page that this user may open."""
    requests = url.link("lineage")
    if not context.can_open(requests):
        requests = url.link("spend", {"by": "request"})
    links = {figure.key: requests for figure in traffic.figures}
    if context.can_open(url.link("misses")):
        links["hit_rate"] = url.link("misses")
    return links


def _run_if_permitted(
    context: PageContext, name: str, report: Callable[[LedgerReader, Filters], Report], filters: Filters
) -> Report | None:
    """Runs a report with its own rights, which the user may hold for fewer entities, or not at all."""
    viewer = session.principal().with_any(*find_report(name).rights)
    if viewer is None:
        return None
    if viewer == context.reader.viewer:
        return report(context.reader, filters)
    with CachingReader(context.reader.ledger, viewer, wait=False) as reader:
        return report(reader, filters)


VIEW = View("overview", "Overview", "", draw, reports=("traffic-totals", "engines", "coverage-status"))
