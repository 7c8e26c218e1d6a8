"""What left its owner's jurisdiction, and under which permission."""

from collections.abc import Mapping

from dashboards.parts import drill, url
from dashboards.parts.files import draw_files
from dashboards.parts.flows import draw_flows
from dashboards.parts.report import draw_coverage, draw_figures, draw_notes
from dashboards.parts.tables import draw_table, page_of
from dashboards.parts.visit import Visit
from dashboards.views import View
from ledger.reading.reader import Reader
from ledger.reports.compliance.findings import ANY_PLACE
from ledger.reports.compliance.transfers import CHOICES, transfers
from ledger.reports.menus import known_entities
from ledger.reports.shape import Page, Report

_WAY = ("from_place", "to_place", "owner", "sensitivity")


def draw(visit: Visit) -> None:
    filters, only = visit.filters(), _narrowing(visit)

    def ask(reader: Reader, page: Page) -> Report:
        return transfers(reader, filters, page, only)

    def link(more: Mapping[str, str]) -> str:
        return url.link("transfers", {**only, **more})

    def entries() -> None:
        keys = ("at_ms", *_WAY, "kind", "permission", "tokens", "request", "entry")
        draw_table(visit, report.table("entries"), name="transfers", keys=keys, ask=ask)

    report = ask(visit.reader, page_of("transfers"))
    register = report.table("register")
    draw_coverage(report.coverage)
    links = {f"{way}_tokens": link({"way": way}) for way in CHOICES["way"]} | {
        "transfers": "#transfers-rows",
        "unpermitted": link({"status": "unpermitted"}),
        "undecided": url.link("findings", {"verdict": "unknown", "code": ANY_PLACE}),
    }
    shown = [each for each in report.figures if not (each.detail or (only and each.key == "undecided"))]
    known = register.rows or report.coverage.complete
    draw_figures(visit, shown if known else [], {key: to for key, to in links.items() if report.value(key)})
    if register.rows:
        draw_flows(visit, register.rows, link)
        if only:
            entries()
    keys = (*_WAY, "state", "permission", "tokens", "first_ms", "last_ms")
    draw_table(visit, register, keys=keys, links={"tokens": lambda row: link(_like(row))})
    if not only:
        under = {"transfers": lambda row: link(drill.of(row, "permission")) if row["transfers"] else None}
        draw_table(visit, report.table("permissions"), links=under)
        if register.rows:
            entries()
    draw_files(visit, report, "transfers")
    draw_notes(report)


def _narrowing(visit: Visit) -> dict[str, str]:
    menus: dict[str, drill.Menu] = {
        "source": ("From", visit.places),
        "target": ("To", visit.places),
        "status": ("Status", {"permitted": "Permitted", "unpermitted": "Without permission"}),
        "owner": ("Owner", known_entities(visit.reader, visit.entities)),
        "sensitivity": ("Category", drill.spelt(CHOICES["sensitivity"])),
        "way": ("How", drill.spelt(CHOICES["way"])),
    }
    if url.value("permission"):
        menus["permission"] = "Permission", {}
    return drill.narrow("transfers", menus)


def _like(line: drill.Row) -> dict[str, str]:
    permitted = line["state"] == "permitted"
    rest = drill.of(line, "permission") if permitted else {"status": "unpermitted"}
    way = {"source": line["from_place"], "target": line["to_place"]}
    return way | drill.of(line, "owner", "sensitivity") | rest


VIEW = View("transfers", "Transfers", "Compliance", draw, order=22)
