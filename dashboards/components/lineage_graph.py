"""A request's lineage as a graph of links: writers, then its segments, then later recipients."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from dashboards.components import url
from dashboards.components.layout import Row, pluralize
from dashboards.components.markup import Html, sign, tag
from dashboards.components.page_context import PageContext
from ledger.reports.engineering.token_split import segment_token_split
from ledger.reports.model import Report

_MAX_SEGMENTS = 40
_MAX_NODES_PER_SIDE = 5
_TIERS = {"device": "device memory", "host": "host memory"}


def lineage_graph(context: PageContext, report: Report) -> list[Html]:
    """Later recipients are drawn from totals, one for each entity, with any violation first."""
    segments = {row["segment"]: row for row in report.table("segments").rows}
    sources = _group_by(report.table("sources").rows, "segment")
    recipients = _group_by(report.table("reusers").rows, "writer_segment")
    evictions = _group_by(report.table("evictions").rows, "segment")
    split = segment_token_split(report)
    indexes = sorted({*segments, *recipients, *evictions})
    lanes = [
        tag(
            "div",
            _side([_writer_node(context, row) for row in sources[index]], "cl-before"),
            _segment_node(
                context, index, segments.get(index), split.get(index, {}), evictions[index], recipients[index]
            ),
            _side([_recipient_node(context, row) for row in recipients[index]], "cl-after"),
            css="cl-lane",
        )
        for index in indexes[:_MAX_SEGMENTS]
    ]
    titles = (tag("p", text, css="cl-quiet") for text in ("Computed by", "This request", "Reused later by"))
    left_out = []
    if len(indexes) > _MAX_SEGMENTS:
        left_out.append(f"The first {_MAX_SEGMENTS} of {len(indexes):,} segments are drawn.")
    graph = tag(
        "div", tag("div", *titles, css="cl-lane"), *lanes, css="cl-graph", role="group", aria_label="Graph"
    )
    return [graph, *(tag("p", line, css="cl-quiet") for line in left_out)]


def _group_by(rows: Sequence[Row], key: str) -> dict[int, list[Row]]:
    grouped = defaultdict(list)
    for row in rows:
        if row[key] is not None:
            grouped[row[key]].append(row)
    return grouped


def _side(nodes: Sequence[Html], css: str) -> Html:
    shown = list(nodes[:_MAX_NODES_PER_SIDE])
    if more := len(nodes) - len(shown):
        shown.append(tag("div", f"And {more:,} more, in the table below", css="cl-node cl-quiet"))
    return tag("div", *shown, css=css if shown else "")


def _writer_node(context: PageContext, row: Row) -> Html:
    verdict = [sign("bad"), "Violation"] if row["violation"] else []
    verdict = verdict or ([sign("warning"), "Undecided"] if row["undecided"] else [])
    facts = [f"{row['tokens']:,} tokens from {_TIERS.get(row['tier'], row['tier'])}"]
    if row["written_ms"]:
        facts.append(f"{context.time(row['written_ms'])} {context.zone.key}")
    return _request_node(context.words("writer_entity", "text", row), row["writer"], verdict, facts)


def _recipient_node(context: PageContext, row: Row) -> Html:
    verdict = [sign("bad"), pluralize(row["violations"], "violation")] if row["violations"] else []
    if not verdict and row["undecided_reuses"]:
        verdict = [sign("warning"), f"{row['undecided_reuses']:,} undecided"]
    facts = [
        f"{pluralize(row['reuses'], 'time')}, {pluralize(row['tokens'], 'token')}",
        f"Last at {context.time(row['last_ms'])} {context.zone.key}",
    ]
    return _request_node(context.words("consumer", "text", row), row["request"], verdict, facts)


def _request_node(who: str, request: str | None, verdict: Sequence[str], facts: Sequence[str]) -> Html:
    if request:
        who = tag("a", who, href=url.link("lineage", {"request": request}), title=f"Request {request}")
    lines = [tag("p", *verdict)] if verdict else []
    lines += (tag("p", fact, css="cl-quiet") for fact in facts)
    return tag("div", tag("p", who), *lines, css="cl-node")


def _segment_node(
    context: PageContext,
    index: int,
    row: Row | None,
    split: Mapping[str, int],
    evictions: Sequence[Row],
    recipients: Sequence[Row],
) -> Html:
    facts = []
    if row and row["reused"] is not None:
        facts.append(", ".join(f"{tokens:,} tokens {outcome}" for outcome, tokens in split.items()))
    if reuses := sum(each["reuses"] for each in recipients):
        facts.append(f"Reused later {pluralize(reuses, 'time')}")
    if evictions:
        causes = ", ".join(sorted({context.words("cause", "text", each).lower() for each in evictions}))
        facts.append(
            f"Evicted ({causes}), last at {context.words('at_ms', 'time', evictions[-1])} {context.zone.key}"
        )
    name = "Output"
    if row:
        name = f"{context.words('type', 'text', row)}, scope {context.words('scope', 'text', row).lower()}"
    lines = (tag("p", fact, css="cl-quiet") for fact in facts)
    css = "cl-node cl-own"
    if "reused" in split:
        css += " cl-warm"
    elif "blocked" in split:
        css += " cl-barred"
    return tag("div", tag("p", f"{index} {name}"), *lines, css=css)
