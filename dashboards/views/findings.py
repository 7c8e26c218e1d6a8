"""The Findings page: violations of the policy and undecided cases, each with its request."""

from dashboards.components import drilldown, url
from dashboards.components.downloads import draw_downloads
from dashboards.components.page_context import PageContext
from dashboards.components.report import draw_coverage, draw_figures, draw_notes
from dashboards.components.tables import draw_table, requested_page
from dashboards.views import View
from ledger.reports.compliance.findings import ANY_PLACE, CHOICES
from ledger.reports.display_names import FINDING_TITLES
from ledger.reports.menus import known_entities
from ledger.reports.model import Column

_VERDICT_COLUMNS = ("certainty", "outcome", "code")
_MEANING = Column("meaning", "What it means")
_FIGURE_VERDICTS = {"violations": "violation", "unknowns": "unknown", "prevented": "prevented"}


def draw(context: PageContext) -> None:
    filters, only = context.filters(), _draw_filter_menus(context)
    load = context.page_loader("findings", filters=filters, **only)

    def draw_entries() -> None:
        keys = ("at_ms", *_VERDICT_COLUMNS, "owner", "consumer", "tokens", "request", "entry")
        draw_table(context, report.table("entries"), name="findings", keys=keys, ask=load)

    report = load(context.reader, requested_page("findings"))
    groups = drilldown.with_text_column(report.table("groups"), _MEANING, lambda row: row["explanation"])
    draw_coverage(report.coverage)
    links = {
        key: url.link("findings", only | {"verdict": verdict})
        for key, verdict in _FIGURE_VERDICTS.items()
        if report.value(key)
    }
    draw_figures(context, report.figures if groups.rows or report.coverage.complete else [], links)
    if only and groups.rows:
        draw_entries()
    keys = (*_VERDICT_COLUMNS, "meaning", "owner", "consumer", "engine", "findings", "tokens")
    draw_table(context, groups, keys=keys, links={"findings": _group_link})
    if groups.rows and not only:
        draw_entries()
    draw_downloads(context, report, "findings")
    draw_notes(report, notes=[])


def _draw_filter_menus(context: PageContext) -> dict[str, str]:
    codes = {code: FINDING_TITLES.get(code, code) for code in CHOICES["code"]} | {
        ANY_PLACE: "Any about a jurisdiction"
    }
    entities = known_entities(context.reader, context.entities)
    menus: dict[str, drilldown.FilterMenu] = {
        "verdict": ("Verdict", drilldown.labels_for(CHOICES["verdict"])),
        "code": ("Finding", codes),
        "engine": ("Engine", context.engines),
        "owner": ("Owner", entities),
        "writer_entity": ("Writer", entities),
        "consumer": ("Recipient", entities),
    }
    return drilldown.draw_filter_menus("findings", menus)


def _group_link(group: drilldown.Row) -> str:
    if group["engine"] is None:
        return url.link("residency")
    verdict = "prevented" if group["outcome"] == "prevented" else group["certainty"]
    like = drilldown.query_for_row(group, "code", "engine", "owner", "writer_entity", "consumer")
    return url.link("findings", {"verdict": verdict, **like})


VIEW = View("findings", "Findings", "Compliance", draw, order=10, reports=("findings",))
