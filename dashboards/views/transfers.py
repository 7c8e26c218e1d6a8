"""The Transfers page: cached state that left its owner's jurisdiction, and under which permission."""

from collections.abc import Mapping

from dashboards.components import drilldown, url
from dashboards.components.downloads import draw_downloads
from dashboards.components.page_context import PageContext
from dashboards.components.report import draw_coverage, draw_figures, draw_notes
from dashboards.components.tables import draw_table, requested_page
from dashboards.components.transfer_flows import draw_flows
from dashboards.views import View
from ledger.reports.compliance.findings import ANY_PLACE
from ledger.reports.compliance.transfers import CHOICES
from ledger.reports.menus import known_entities

_FLOW_COLUMNS = ("from_place", "to_place", "owner", "sensitivity")


def draw(context: PageContext) -> None:
    filters, only = context.filters(), _draw_filter_menus(context)
    load = context.page_loader("transfers", filters=filters, **only)

    def link(more: Mapping[str, str]) -> str:
        return url.link("transfers", {**only, **more})

    def draw_entries() -> None:
        keys = ("at_ms", *_FLOW_COLUMNS, "kind", "permission", "tokens", "request", "entry")
        draw_table(context, report.table("entries"), name="transfers", keys=keys, ask=load)

    report = load(context.reader, requested_page("transfers"))
    register = report.table("register")
    draw_coverage(report.coverage)
    links = {f"{way}_tokens": link({"way": way}) for way in CHOICES["way"]} | {
        "transfers": "#transfers-rows",
        "unpermitted": link({"status": "unpermitted"}),
        "undecided": url.link("findings", {"verdict": "unknown", "code": ANY_PLACE}),
    }
    shown = [each for each in report.figures if not (each.detail or (only and each.key == "undecided"))]
    known = register.rows or report.coverage.complete
    links = {key: to for key, to in links.items() if report.value(key)}
    earlier = drilldown.figures_before(context, "transfers", filters, only)
    draw_figures(context, shown if known else [], links, earlier=earlier)
    if register.rows:
        draw_flows(context, register.rows, link)
        if only:
            draw_entries()
    keys = ("severity", *_FLOW_COLUMNS, "state", "permission", "tokens", "first_ms", "last_ms")
    draw_table(context, register, keys=keys, links={"tokens": lambda row: link(_query_for_register_row(row))})
    if not only:
        under = {
            "transfers": lambda row: (
                link(drilldown.query_for_row(row, "permission")) if row["transfers"] else None
            )
        }
        draw_table(context, report.table("permissions"), links=under)
        if register.rows:
            draw_entries()
    draw_downloads(context, report, "transfers")
    draw_notes(report)


def _draw_filter_menus(context: PageContext) -> dict[str, str]:
    menus: dict[str, drilldown.FilterMenu] = {
        "source": ("From", context.places),
        "target": ("To", context.places),
        "status": ("Status", {"permitted": "Permitted", "unpermitted": "Without permission"}),
        "owner": ("Owner", known_entities(context.reader, context.entities)),
        "sensitivity": ("Sensitivity", drilldown.labels_for(CHOICES["sensitivity"])),
        "way": ("How", drilldown.labels_for(CHOICES["way"])),
    }
    if url.value("permission"):
        menus["permission"] = "Permission", {}
    return drilldown.draw_filter_menus("transfers", menus)


def _query_for_register_row(line: drilldown.Row) -> dict[str, str]:
    permitted = line["state"] == "permitted"
    rest = drilldown.query_for_row(line, "permission") if permitted else {"status": "unpermitted"}
    way = {"source": line["from_place"], "target": line["to_place"]}
    return way | drilldown.query_for_row(line, "owner", "sensitivity") | rest


VIEW = View("transfers", "Transfers", "Compliance", draw, order=22, reports=("transfers",))
