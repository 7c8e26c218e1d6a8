"""The Retention page: what is cached, where, for whom and for how long, as declared and as observed."""

from typing import get_args

from cacheledger.core.scopes import Sensitivity
from dashboards.components import drilldown, url
from dashboards.components.downloads import draw_downloads
from dashboards.components.page_context import PageContext
from dashboards.components.report import draw_coverage, draw_figures, draw_notes
from dashboards.components.tables import draw_table, requested_page
from dashboards.views import View
from ledger.analytics.reader import Filters
from ledger.reports.compliance.lifetimes import FIGURES
from ledger.reports.display_names import TIER_LABELS
from ledger.reports.menus import known_entities
from ledger.reports.model import Column

_ROW_KEYS = ("owner", "sensitivity", "engine", "tier")
_SERVED = Column("served", "Served to", "text", "The entities whose requests reused them.")
_RECORD_COLUMNS = ("owner", "sensitivity", "engine_place", "tier", "served", "stored_tokens", "held_tokens")


def draw(context: PageContext) -> None:
    filters = context.filters()
    if url.value("figure"):
        _draw_entries(context, filters)
        return
    report = context.report("retention", filters=filters)
    record = drilldown.with_text_column(
        report.table("record"), _SERVED, lambda row: _recipient_names(context, row)
    )
    draw_coverage(report.coverage)
    links = {f"{each}_tokens": _figure_link(each, {}) for each in FIGURES if report.value(f"{each}_tokens")}
    earlier = drilldown.figures_before(context, "retention", filters, {})
    draw_figures(
        context, report.figures if record.rows or report.coverage.complete else [], links, earlier=earlier
    )
    draw_table(
        context,
        report.table("sensitivities"),
        links={"overdue_tokens": lambda row: _figure_link("overdue", row) if row["overdue_tokens"] else None},
    )
    breached = ["severity"] if any(row["severity"] for row in record.rows) else []
    draw_table(
        context,
        record,
        keys=(*breached, *_RECORD_COLUMNS, "declared_ms", "longest_ms", "state"),
        links={
            "stored_tokens": lambda row: _figure_link("stored", row) if row["stored_tokens"] else None,
            "held_tokens": lambda row: _figure_link("held", row) if row["held_tokens"] else None,
            "state": _overdue_link,
        },
    )
    draw_downloads(context, report, "retention")
    draw_notes(report)


def _figure_link(figure: str, row: drilldown.Row) -> str:
    return url.link(
        "retention",
        {"figure": figure} | drilldown.query_for_row(row, *(key for key in _ROW_KEYS if key in row)),
    )


def _overdue_link(row: drilldown.Row) -> str | None:
    return next((_figure_link(each, row) for each in ("overdue", "late") if row[f"{each}_tokens"]), None)


def _recipient_names(context: PageContext, row: drilldown.Row) -> str:
    names = [
        "Its owner" if each == row["owner"] else context.entities.get(each, each) for each in row["consumers"]
    ]
    return "; ".join(sorted(names, key=lambda name: name != "Its owner")) or "Nobody"


def _draw_entries(context: PageContext, filters: Filters) -> None:
    menus: dict[str, drilldown.FilterMenu] = {
        "figure": ("Figure", FIGURES),
        "owner": ("Owner", known_entities(context.reader, context.entities)),
        "sensitivity": ("Sensitivity", drilldown.labels_for(get_args(Sensitivity))),
        "engine": ("Engine", context.engines),
        "tier": ("Held in", TIER_LABELS),
    }
    only = drilldown.draw_filter_menus("retention", menus)
    load = context.page_loader("retention-entries", filters=filters, **only)
    report = load(context.reader, requested_page("entries"))
    draw_coverage(report.coverage)
    draw_table(context, report.table("entries"), ask=load)
    draw_notes(report)


VIEW = View(
    "retention", "Retention", "Compliance", draw, order=24, reports=("retention", "retention-entries")
)
