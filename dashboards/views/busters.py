"""Volatile segments that stand before stable ones."""

from dashboards.parts import charts, markup, url
from dashboards.parts.bars import draw_bars
from dashboards.parts.cells import words
from dashboards.parts.on_request import is_small, on_request
from dashboards.parts.prompt import prompt_bar
from dashboards.parts.report import draw_coverage, draw_figures, draw_notes
from dashboards.parts.story import Row, lead, onward
from dashboards.parts.tables import draw_table
from dashboards.parts.visit import Visit
from dashboards.views import View
from ledger.reports.engineering.busters import busters
from ledger.reports.engineering.lineage import lineage
from ledger.reports.shape import Report

_ABOUT = "A cache-buster is a segment that keeps changing, such as a timestamp, ahead of text that does not."
_SAVED = "Would save (an estimate)"


def draw(visit: Visit) -> None:
    filters = visit.filters()

    def work() -> tuple[Report, Report | None]:
        report = busters(visit.reader, filters)
        rows = report.table("busters").rows
        return report, lineage(visit.reader, rows[0]["request"]) if rows else None

    offer = f"{_ABOUT} Compare the newest prompts to find them. It takes a few seconds."
    found = work() if is_small(visit) else on_request(visit, filters, offer, work)
    if found is None:
        return
    report, example = found
    table = report.table("busters")
    draw_coverage(report.coverage)
    lead(_ABOUT, " All that follows it is computed again.")
    draw_figures(visit, report.figures, {"compared_requests": url.link("lineage")}, "#busters-rows")
    if example:
        _worst(visit, table.rows[0], example)
    if len(table.rows) > 1:
        markup.heading("What each reordering would save")
        bars = [(_name(visit, row), _SAVED, row["saved_tokens"]) for row in table.rows]
        draw_bars(list({bar[0]: bar for bar in bars}.values()), {_SAVED: charts.BLUE}, "tokens", _SAVED)
    draw_table(visit, table)
    draw_notes(report)


def _name(visit: Visit, row: Row) -> str:
    named = [words(visit, key, "text", row) for key in ("project", "agent", "engine") if row[key]]
    whose = words(visit, "entity", "text", row) if row["entity"] else "Several entities"
    return f"{' / '.join([whose, *named])}, segment {row['segment']}"


def _worst(visit: Visit, row: Row, example: Report) -> None:
    markup.heading(f"The costliest: {_name(visit, row)}")
    kind = words(visit, "type", "text", row).lower()
    told = (
        f"This {kind} segment had {row['versions']:,} different texts in {row['requests']:,} requests, "
        f"so {row['stranded_tokens']:,} tokens behind it were computed again. "
    )
    markup.show(markup.tag("p", told, markup.tag("strong", row["advice"])))
    markup.show(*prompt_bar(visit, example, range(row["segment"], row["last_segment"] + 1)))
    onward(visit, {"Open this example": url.link("lineage", {"request": row["request"]})})


VIEW = View("busters", "Cache-busters", "Engineering", draw, order=6)
