"""In ten seconds: is anything wrong, are we within budget, and can the figures be trusted."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from dashboards.access import session
from dashboards.components import markup, status_cards, url
from dashboards.components.markup import tag
from dashboards.components.page_context import PageContext
from dashboards.components.report import draw_coverage, draw_figures, draw_notes
from dashboards.components.tables import draw_table
from dashboards.views import View
from ledger.access import Right
from ledger.analytics.query_cache import CachingReader
from ledger.analytics.reader import Filters, LedgerReader
from ledger.reports.compliance.findings import findings
from ledger.reports.contracts.current import contracts
from ledger.reports.controls import controls
from ledger.reports.engineering.engines import engines
from ledger.reports.finance.budgets import budgets_report
from ledger.reports.model import Figure, Page, Report
from ledger.reports.summary import summary

T = TypeVar("T")

_TRAFFIC = ("requests", "prompt_tokens", "cached_tokens", "hit_rate", "output_tokens")
_DOUBTS = ("cached_unknown_requests", "count_mismatch_requests")
_OF_ROLE: dict[Right, tuple[str, ...]] = {
    "compliance": ("out_of_scope_tokens", "undecided_tokens"),
    "finance": ("cost", "other_currencies", "unpriced_tokens", "unpriced_models"),
}


def draw(context: PageContext) -> None:
    filters = context.filters()
    totals = summary(context.reader, filters)
    draw_coverage(totals.coverage)
    markup.show(tag("div", *_answers(context, filters, totals), css="cl-cards"))
    markup.heading("Traffic")
    figures = _traffic(context, filters, totals)
    draw_figures(context, figures, _behind(context))
    entity = {"entity": lambda row: url.link("", {"entity": row["entity"]}) if row["entity"] else None}
    draw_table(context, totals.table("entities"), links=entity)
    heard = engines(context.reader, filters)
    keys = ("engine", "replica", "engine_place", "state", "last_at", "model", "mode")
    draw_table(context, heard.table("replicas"), title="Engines", keys=keys)
    draw_notes(Report(totals.title, totals.coverage, figures, totals.tables, totals.notes), heard)


def _answers(context: PageContext, filters: Filters, totals: Report) -> list[str]:
    asked = (
        _as(
            "compliance",
            context,
            lambda r: status_cards.anything_wrong(context, findings(r, filters, Page(1, 1))),
        ),
        _as(
            "finance",
            context,
            lambda r: status_cards.within_budget(budgets_report(r, filters, context.month())),
        ),
        _as("engineering", context, lambda r: status_cards.engines_well(contracts(r, filters), controls(r))),
        status_cards.trusted(context, totals.coverage),
    )
    return [answer for answer in asked if answer]


def _traffic(context: PageContext, filters: Filters, totals: Report) -> list[Figure]:
    figures = [each for each in totals.figures if each.key in (*_TRAFFIC, *_DOUBTS)]
    for role, keys in _OF_ROLE.items():
        same = session.principal().with_any(role) == context.reader.viewer
        if report := totals if same else _as(role, context, partial(summary, filters=filters)):
            figures += [each for each in report.figures if each.key in keys]
    return [each for each in figures if not each.detail and (each.value or each.key != "unpriced_tokens")]


def _behind(context: PageContext) -> dict[str, str]:
    costs = url.link("spend", {"by": "request"})
    requests = url.link("lineage") if context.can_open(url.link("lineage")) else costs
    links = dict.fromkeys((*_TRAFFIC, *_DOUBTS), requests) | dict.fromkeys(_OF_ROLE["finance"], costs)
    if context.can_open(url.link("misses")):
        links["hit_rate"] = url.link("misses")
    links["out_of_scope_tokens"] = url.link("exposures", {"verdict": "out_of_scope"})
    links["undecided_tokens"] = url.link("exposures", {"verdict": "undecided"})
    return links


def _as(role: Right, context: PageContext, read: Callable[[LedgerReader], T]) -> T | None:
    """A user may hold each role for other entities. None where they do not hold this one."""
    viewer = session.principal().with_any(role)
    if viewer is None:
        return None
    if viewer == context.reader.viewer:
        return read(context.reader)
    with CachingReader(context.reader.ledger, viewer, wait=False) as reader:
        return read(reader)


VIEW = View("overview", "Overview", "", draw)
