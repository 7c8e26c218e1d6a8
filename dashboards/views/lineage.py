"""One request: its prompt as a bar of segments, who computed each, and who reused them after."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from dashboards.parts import markup, url
from dashboards.parts.cells import words
from dashboards.parts.graph import lineage_graph
from dashboards.parts.markup import Html, tag
from dashboards.parts.report import draw_coverage, draw_figures, draw_notes, draw_report
from dashboards.parts.tables import draw_table, page_of
from dashboards.parts.visit import Visit
from dashboards.views import View
from ledger.reports.lineage import lineage
from ledger.reports.reader import Reader
from ledger.reports.requests import requests
from ledger.reports.shape import Page, Report

_FIGURES = (
    "entity",
    "project",
    "at_ms",
    "engine",
    "model",
    "prompt_tokens",
    "cached_tokens",
    "output_tokens",
)
_REFUSED = ("entity", "at_ms", "engine")
_SHARES = {"reused": "Reused from cache", "computed": "Computed", "unknown": "Not reported"}
_PLACED = (
    "segments",
    "misses",
    "decision",
    "reuse_key_changes",
    "findings",
    "sources",
    "consumers",
    "evictions",
)
_FLAGS = ("violation", "undecided")


def draw(visit: Visit) -> None:
    with visit.controls:
        wanted = url.text("Request", "request", "Request id, trace id or handle")
    if not wanted:
        _newest(visit)
        return
    visit.filters(period=False, entities=False)

    def ask(reader: Reader, page: Page) -> Report:
        return lineage(reader, wanted, page)

    report = ask(visit.reader, page_of("consumers"))
    if report.tables[0].key == "requests":
        draw_coverage(report.coverage)
        draw_figures(visit, report.figures)
        draw_table(visit, report.tables[0], name="consumers", ask=ask)
        draw_notes(report)
        return
    draw_coverage(report.coverage)
    refused = report.value("status") == "refused"
    figures = {figure.key: figure for figure in report.figures}
    draw_figures(visit, [figures[key] for key in (_REFUSED if refused else _FIGURES)])
    _identity(report)
    if segments := report.table("segments").rows:
        markup.heading("Prompt")
        markup.show(*_bar(visit, segments))
        markup.heading("Where it came from and went")
        markup.show(*lineage_graph(visit, report))
    if (missed := report.table("misses")).rows:
        draw_table(visit, missed)
    if (decision := report.table("decision")).rows:
        draw_table(visit, decision, keys=("segment", "explanation"))
    if (changes := report.table("reuse_key_changes")).rows:
        draw_table(visit, changes)
    if (found := report.table("findings")).rows:
        draw_table(visit, found, keys=("segment", "certainty", "outcome", "code", "explanation", "policy"))
    if not refused:
        _reuse(visit, report, ask)
    for table in report.tables:
        if table.rows and table.key not in _PLACED:
            draw_table(visit, table)
    draw_notes(report)


def _reuse(visit: Visit, report: Report, ask: Callable[[Reader, Page], Report]) -> None:
    draw_table(visit, report.table("segments"))
    keys = ("segment", "writer", "writer_entity", "owner", "written_ms", *_FLAGS, "tokens", "tier", "entry")
    draw_table(visit, report.table("sources"), keys=keys)
    later = ("writer_segment", "request", "consumer", "at_ms", *_FLAGS, "tokens", "tier", "entry")
    draw_table(visit, report.table("consumers"), keys=later, ask=ask)
    draw_table(visit, report.table("evictions"))


def _newest(visit: Visit) -> None:
    filters = visit.filters()

    def ask(reader: Reader, page: Page) -> Report:
        return requests(reader, filters, page)

    draw_report(visit, ask(visit.reader, page_of("requests")), ask)


def _identity(report: Report) -> None:
    names = {"request_id": "Request id", "trace_id": "Trace id", "request": "Handle", "agent": "Agent"}
    facts = [f"{label}: {report.value(key)} · " for key, label in names.items() if report.value(key)]
    if trace := report.value("trace_id"):
        facts += [tag("a", "All of this trace", href=url.link("lineage", {"request": trace})), " · "]
    proof = url.link("audit", {"log": report.value("log"), "entry": report.value("entry")})
    status = f"{report.value('status').capitalize()} · "
    markup.show(tag("p", *facts, status, tag("a", "Verify this entry", href=proof), css="cl-quiet cl-long"))


def _bar(visit: Visit, segments: Sequence[Mapping[str, Any]]) -> tuple[Html, Html]:
    """Widths are to scale. A segment too narrow for its label has it on hover, and in the table."""
    blocks, totals = [], dict.fromkeys(_SHARES, 0)
    for row in segments:
        known = row["reused"] is not None
        shares = (
            {"reused": row["reused"], "computed": row["computed"]} if known else {"unknown": row["tokens"]}
        )
        shares = {share: tokens for share, tokens in shares.items() if tokens > 0}
        for share, tokens in shares.items():
            totals[share] += tokens
        kind = words(visit, "type", "text", row)
        told = ", ".join(f"{tokens:,} tokens {_SHARES[share].lower()}" for share, tokens in shares.items())
        fill = (
            tag("div", css=f"cl-{share}", style=f"flex-grow:{tokens}") for share, tokens in shares.items()
        )
        label = tag("p", str(row["segment"]), tag("span", f" {kind}"))
        title, width = f"Segment {row['segment']}, {kind}: {told}", f"flex-grow:{row['tokens']}"
        blocks.append(tag("div", tag("div", *fill, css="cl-fill"), label, title=title, style=width))
    legend = (
        tag("span", tag("span", css=f"cl-key cl-{share}"), f"{_SHARES[share]}: {tokens:,} tokens")
        for share, tokens in totals.items()
        if tokens
    )
    return tag("div", *blocks, css="cl-bar"), tag("p", *legend, css="cl-legend")


VIEW = View("lineage", "Request lineage", "Engineering", draw)
