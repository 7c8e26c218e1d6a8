"""What broke the policy, or could not be decided, with the request behind each."""

from dashboards.parts import drill, url
from dashboards.parts.files import draw_files
from dashboards.parts.report import draw_coverage, draw_figures, draw_notes
from dashboards.parts.tables import draw_table, page_of
from dashboards.parts.visit import Visit
from dashboards.views import View
from ledger.reading.reader import Reader
from ledger.reports.compliance.findings import ANY_PLACE, CHOICES, findings
from ledger.reports.menus import known_entities
from ledger.reports.naming import FINDINGS
from ledger.reports.shape import Column, Page, Report

_WHAT = ("certainty", "outcome", "code")
_MEANING = Column("meaning", "What it means")
_FIGURES = {"violations": "violation", "unknowns": "unknown", "prevented": "prevented"}


def draw(visit: Visit) -> None:
    filters, only = visit.filters(), _narrowing(visit)

    def ask(reader: Reader, page: Page) -> Report:
        return findings(reader, filters, page, only)

    def entries() -> None:
        keys = ("at_ms", *_WHAT, "owner", "consumer", "tokens", "request", "entry")
        draw_table(visit, report.table("entries"), name="findings", keys=keys, ask=ask)

    report = ask(visit.reader, page_of("findings"))
    groups = drill.with_words(report.table("groups"), _MEANING, lambda row: row["explanation"])
    draw_coverage(report.coverage)
    links = {
        key: url.link("findings", only | {"verdict": verdict})
        for key, verdict in _FIGURES.items()
        if report.value(key)
    }
    draw_figures(visit, report.figures if groups.rows or report.coverage.complete else [], links)
    if only and groups.rows:
        entries()
    keys = (*_WHAT, "meaning", "owner", "consumer", "engine", "findings", "tokens")
    draw_table(visit, groups, keys=keys, links={"findings": _behind})
    if groups.rows and not only:
        entries()
    draw_files(visit, report, "findings")
    draw_notes(report, notes=[])


def _narrowing(visit: Visit) -> dict[str, str]:
    codes = {code: FINDINGS.get(code, code) for code in CHOICES["code"]} | {ANY_PLACE: "Any about a place"}
    entities = known_entities(visit.reader, visit.entities)
    menus: dict[str, drill.Menu] = {
        "verdict": ("Verdict", drill.spelt(CHOICES["verdict"])),
        "code": ("Finding", codes),
        "engine": ("Engine", visit.engines),
        "owner": ("Owner", entities),
        "writer_entity": ("Writer", entities),
        "consumer": ("Consumer", entities),
    }
    return drill.narrow("findings", menus)


def _behind(group: drill.Row) -> str:
    if group["engine"] is None:
        return url.link("residency")
    verdict = "prevented" if group["outcome"] == "prevented" else group["certainty"]
    like = drill.of(group, "code", "engine", "owner", "writer_entity", "consumer")
    return url.link("findings", {"verdict": verdict, **like})


VIEW = View("findings", "Findings", "Compliance", draw, order=10)
