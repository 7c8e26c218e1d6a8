"""The Overview's questions, each answered in a few words with the way to what lies behind."""

from collections import Counter

from dashboards.components import url
from dashboards.components.markup import Html, Tone, sign, tag
from dashboards.components.page_context import PageContext
from ledger.analytics.coverage import Coverage
from ledger.reports.model import Report

_NAMED = 3


def anything_wrong(context: PageContext, report: Report) -> Html:
    violations, unknowns = report.value("violations"), report.value("unknowns")
    prevented = report.value("prevented")
    kinds: Counter[str] = Counter()
    for row in report.table("groups").rows:
        if (row["certainty"], row["outcome"]) == ("violation", "detected"):
            kinds[context.words("code", "text", row)] += row["findings"]
    lines = [f"{kind}: {count:,}" for kind, count in kinds.most_common(_NAMED)]
    if others := sum(count for _, count in kinds.most_common()[_NAMED:]):
        lines.append(f"Of other kinds: {others:,}")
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
        lines.append(report.coverage.empty_message("other findings" if prevented else "findings"))
    if prevented:
        lines.append(f"Prevented by an engine: {prevented:,}")
    return _answer(
        "Is anything wrong?",
        tone,
        answer,
        lines,
        ("See the findings", url.link("findings")),
        ("Work the cases", url.link("cases")),
    )


def within_budget(report: Report) -> Html:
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


def engines_well(contracts: Report, controls: Report) -> Html:
    states = Counter(replica.state for replica in contracts.coverage.replicas)
    silent, drifted = states["silent"] + states["never_heard"], contracts.value("drifted_replicas")
    off = controls.value("switches_off")
    lines = [
        f"Replicas running: {states['running']:,} of {states.total():,}",
        f"Stopped: {states['stopped']:,}, silent: {silent:,}",
        f"Drifted from their contract: {drifted:,}",
        f"Kill switches in force: {off:,}",
    ]
    link = "See the engines", url.link("engines")
    tone: Tone
    if silent:
        tone, answer = "bad", f"{_counted(silent, 'replica')} silent"
    elif drifted:
        tone, answer = "warning", f"{_counted(drifted, 'replica')} drifted"
    elif off:
        tone, answer, link = "warning", "Reuse switched off", ("See the switches", url.link("controls"))
    elif not states["running"]:
        tone, answer = "info", "None is running"
    else:
        tone, answer = "good", f"{_counted(states['running'], 'replica')} running"
    return _answer("Are the engines well?", tone, answer, lines, link)


def trusted(context: PageContext, coverage: Coverage) -> Html:
    def moment(at: int | None) -> str:
        if at and 0 <= (minutes := (coverage.as_of - at) // 60_000) < 60:
            return f"{minutes} min ago" if minutes else "under a minute ago"
        return f"{context.time(at)[:16]} {context.zone.key}" if at else "none yet"

    unsigned = sum(max(log.entries + log.behind - log.signed, 0) for log in coverage.logs)
    signed = max((log.signed_at or 0 for log in coverage.logs), default=None)
    lines = [
        f"Last event: {moment(coverage.last_received)}",
        f"Last checkpoint: {moment(signed)}",
        f"Entries not yet shown: {coverage.behind:,}",
        f"Entries not yet signed: {unsigned:,}",
    ]
    tone: Tone = "good" if coverage.complete else "warning"
    answer = (
        "Nothing is missing" if coverage.complete else f"{_counted(len(coverage.holes), 'gap')} in coverage"
    )
    return _answer(
        "Can the figures be trusted?", tone, answer, lines, ("See the audit trail", url.link("audit"))
    )


def _answer(question: str, tone: Tone, answer: str, lines: list[str], *links: tuple[str, str]) -> Html:
    return tag(
        "div",
        tag("p", question),
        tag("p", sign(tone), tag("span", answer), css="cl-value"),
        *(tag("p", line, css="cl-quiet") for line in lines),
        tag("p", *(tag("a", text, href=href) for text, href in links), css="cl-onward"),
        css=f"cl-card cl-answer cl-{tone}",
    )


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
