"""What is cached, where, for whom and for how long, declared beside observed."""

from dataclasses import replace
from typing import get_args

from dashboards.parts import drill, url
from dashboards.parts.files import draw_files
from dashboards.parts.report import draw_coverage, draw_figures, draw_notes
from dashboards.parts.tables import draw_table, page_of
from dashboards.parts.visit import Visit
from dashboards.views import View
from ledger.core.events import Tier
from ledger.core.scopes import Sensitivity
from ledger.reading.reader import Filters, Reader
from ledger.reports.compliance.lifetimes import FIGURES, behind
from ledger.reports.compliance.retention import retention
from ledger.reports.menus import known_entities
from ledger.reports.shape import Column, Page, Report, Table

_LINE = ("owner", "sensitivity", "engine", "tier")
_SERVED = Column("served", "Served to", "text", "The entities whose requests reused them.")
_RECORD = ("owner", "sensitivity", "engine_place", "tier", "served", "stored_tokens", "held_tokens")


def draw(visit: Visit) -> None:
    filters = visit.filters()
    if url.value("figure"):
        _entries(visit, filters)
        return
    report = retention(visit.reader, filters)
    record = drill.with_words(report.table("record"), _SERVED, lambda row: _served(visit, row))
    draw_coverage(report.coverage)
    links = {f"{each}_tokens": _link(each, {}) for each in FIGURES if report.value(f"{each}_tokens")}
    draw_figures(visit, report.figures if record.rows or report.coverage.complete else [], links)
    draw_table(
        visit,
        _in_words(report.table("sensitivities")),
        links={"overdue_tokens": lambda row: _link("overdue", row) if row["overdue_tokens"] else None},
    )
    draw_table(
        visit,
        record,
        keys=(*_RECORD, "declared_ms", "longest_ms", "state"),
        links={
            "stored_tokens": lambda row: _link("stored", row) if row["stored_tokens"] else None,
            "held_tokens": lambda row: _link("held", row) if row["held_tokens"] else None,
            "state": _too_long,
        },
    )
    draw_files(visit, report, "retention")
    draw_notes(report)


def _link(figure: str, row: drill.Row) -> str:
    return url.link("retention", {"figure": figure} | drill.of(row, *(key for key in _LINE if key in row)))


def _too_long(row: drill.Row) -> str | None:
    return next((_link(each, row) for each in ("overdue", "late") if row[f"{each}_tokens"]), None)


def _served(visit: Visit, row: drill.Row) -> str:
    names = [
        "Its owner" if each == row["owner"] else visit.entities.get(each, each) for each in row["consumers"]
    ]
    return "; ".join(sorted(names, key=lambda name: name != "Its owner")) or "Nobody"


def _in_words(declared: Table) -> Table:
    def listed(codes: list[str]) -> str:
        return ", ".join(codes).replace("+", " and ").capitalize() or "None"

    lists = ("scopes", "tiers_declared", "tiers")
    return replace(
        declared, rows=[{**row, **{key: listed(row[key]) for key in lists}} for row in declared.rows]
    )


def _entries(visit: Visit, filters: Filters) -> None:
    menus: dict[str, drill.Menu] = {
        "figure": ("Figure", FIGURES),
        "owner": ("Owner", known_entities(visit.reader, visit.entities)),
        "sensitivity": ("Sensitivity", drill.spelt(get_args(Sensitivity))),
        "engine": ("Engine", visit.engines),
        "tier": ("Tier", drill.spelt(get_args(Tier))),
    }
    only = drill.narrow("retention", menus)

    def ask(reader: Reader, page: Page) -> Report:
        return behind(reader, filters, page, only)

    report = ask(visit.reader, page_of("entries"))
    draw_coverage(report.coverage)
    draw_table(visit, report.table("entries"), ask=ask)
    draw_notes(report)


VIEW = View("retention", "Retention", "Compliance", draw, order=24)
