"""In ten seconds: is anything wrong, are we within budget, and can the figures be trusted."""

from collections import Counter

from dashboards.parts import markup, url
from dashboards.parts.cells import words
from dashboards.parts.markup import Html, Tone, sign, tag
from dashboards.parts.report import draw_coverage, draw_figures, draw_notes
from dashboards.parts.tables import draw_table
from dashboards.parts.visit import Visit
from dashboards.views import View
from ledger.reports.coverage import Coverage
from ledger.reports.engines import engines
from ledger.reports.finance.budgets import budgets
from ledger.reports.findings import findings
from ledger.reports.shape import Page, Report
from ledger.reports.summary import summary

_NAMED = 3


def draw(visit: Visit) -> None:
    filters = visit.filters()
    totals = summary(visit.reader, filters)
    draw_coverage(totals.coverage)
    answers = (
        _anything_wrong(visit, findings(visit.reader, filters, Page(1, 1))),
        _within_budget(budgets(visit.reader, filters, visit.month())),
        _trusted(visit, totals.coverage),
    )
    markup.show(tag("div", *answers, css="cl-cards"))
    markup.heading("Traffic")
    links = dict.fromkeys(("out_of_scope_tokens", "undecided_tokens"), url.link("exposures"))
    links |= {"requests": url.link("lineage"), "cost": url.link("budgets")}
    shown = [
        each for each in totals.figures if not each.detail and (each.value or each.key != "unpriced_tokens")
    ]
    draw_figures(visit, shown, links)
    draw_table(visit, totals.table("entities"))
    heard = engines(visit.reader, filters)
    keys = ("engine", "replica", "engine_place", "state", "last_at", "model", "mode")
    draw_table(visit, heard.table("replicas"), title="Engines", keys=keys)
    draw_notes(totals, heard)


def _anything_wrong(visit: Visit, report: Report) -> Html:
    violations, unknowns = report.value("violations"), report.value("unknowns")
    prevented = report.value("prevented")
    kinds: Counter[str] = Counter()
    for row in report.table("groups").rows:
        if (row["certainty"], row["outcome"]) == ("violation", "detected"):
            kinds[words(visit, "code", "text", row)] += row["findings"]
    lines = [f"{kind}: {count:,}" for kind, count in kinds.most_common()]
    tone: Tone
    if violations:
        tone, answer = "bad", _counted(violations, "violation")
    elif unknowns or not report.coverage.complete:
        tone, answer = "warning", "Cannot be ruled out"
    else:
        tone, answer = "good", "Nothing got through" if prevented else "No findings"
    if unknowns:
        lines.append(f"Undecided, for lack of a fact: {unknowns:,}")
    elif not violations:
        lines.append(report.coverage.none_found("other findings" if prevented else "findings"))
    if prevented:
        lines.append(f"Prevented by an engine: {prevented:,}")
    return _answer("Is anything wrong?", tone, answer, lines, ("See the findings", url.link("findings")))


def _within_budget(report: Report) -> Html:
    rows = [row for row in report.table("budgets").rows if row["budget"] is not None]
    lines = [
        f"{row['name']}: {row['status'].lower() if row['used'] is None else format(row['used'], '.0%')}"
        for row in rows[:_NAMED]
    ]
    tone: Tone
    if not rows:
        tone, answer, lines = "info", "No budget is set", ["Load some with: cacheledger budgets load FILE"]
    elif report.value("over"):
        tone, answer = "bad", f"{report.value('over'):,} of {len(rows):,} over budget"
    elif report.value("near"):
        tone, answer = "warning", f"{report.value('near'):,} of {len(rows):,} near the limit"
    elif report.value("within") < len(rows):
        tone, answer = "warning", "Not fully measured"
    else:
        tone, answer = "good", "Within every budget"
    link = url.link("budgets", {"month": report.value("month")})
    return _answer("Are we within budget?", tone, answer, lines, (report.title, link))


def _trusted(visit: Visit, coverage: Coverage) -> Html:
    def moment(at: int | None) -> str:
        return f"{visit.time(at)[:16]} {visit.zone.key}" if at else "none yet"

    signed = max((log.signed_at or 0 for log in coverage.logs), default=None)
    lines = [
        f"Last event: {moment(coverage.last_received)}",
        f"Last checkpoint: {moment(signed)}",
        f"Entries not yet shown: {coverage.behind:,}",
    ]
    tone: Tone = "good" if coverage.complete else "warning"
    answer = (
        "Nothing is missing" if coverage.complete else f"{_counted(len(coverage.holes), 'gap')} in coverage"
    )
    return _answer(
        "Can the figures be trusted?", tone, answer, lines, ("See the audit trail", url.link("audit"))
    )


def _answer(question: str, tone: Tone, answer: str, lines: list[str], link: tuple[str, str]) -> Html:
    return tag(
        "div",
        tag("p", question),
        tag("p", sign(tone), answer, css="cl-value"),
        *(tag("p", line, css="cl-quiet") for line in lines),
        tag("p", tag("a", link[0], href=link[1]), css="cl-onward"),
        css=f"cl-card cl-answer cl-{tone}",
    )


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


VIEW = View("overview", "Overview", "", draw)
