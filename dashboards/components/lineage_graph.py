"""A request's lineage as a graph of links: writers, then its segments, then later recipients."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from dashboards.components import url
from dashboards.components.layout import Row
from dashboards.components.markup import Html, sign, tag
from dashboards.components.page_context import PageContext
from ledger.reports.engineering.token_split import segment_token_split
from ledger.reports.model import Report

_MAX_SEGMENTS = 40
_MAX_NODES_PER_SIDE = 2
_TIERS = {"device": "device memory", "host": "host memory"}


def lineage_graph(context: PageContext, report: Report) -> list[Html]:
    """Shows the recipients on the current page of their table, so the graph is paged with that table."""
    segments = {row["segment"]: row for row in report.table("segments").rows}
    sources = _group_by(report.table("sources").rows, "segment")
    later = report.table("consumers")
    recipients = _group_by(later.rows, "writer_segment")
    evictions = _group_by(report.table("evictions").rows, "segment")
    split = segment_token_split(report)
    indexes = sorted({*segments, *recipients, *evictions})
    lanes = [
        tag(
            "div",
            _request_nodes(context, sources[index], "writer", "writer_entity", "cl-before"),
            _segment_node(context, index, segments.get(index), split.get(index, {}), evictions[index]),
            _request_nodes(context, recipients[index], "request", "consumer", "cl-after"),
            css="cl-lane",
        )
        for index in indexes[:_MAX_SEGMENTS]
    ]
    titles = (tag("p", text, css="cl-quiet") for text in ("Computed by", "This request", "Reused later by"))
    left_out = []
    if len(indexes) > _MAX_SEGMENTS:
        left_out.append(f"The first {_MAX_SEGMENTS} of {len(indexes):,} segments are drawn.")
    if (later.total_rows or 0) > len(later.rows):
        left_out.append(f"Of {later.total_rows:,} later reuses, these are on the table's current page.")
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


def _request_nodes(context: PageContext, rows: Sequence[Row], request: str, entity: str, css: str) -> Html:
    nodes = []
    for row in rows[:_MAX_NODES_PER_SIDE]:
        verdict = [sign("bad"), "Violation"] if row["violation"] else []
        verdict = verdict or ([sign("warning"), "Undecided"] if row["undecided"] else [])
        who = context.words(entity, "text", row)
        if row[request]:
            who = tag("a", who, href=url.link("lineage", {"request": row[request]}), title=row[request])
        at = row.get("written_ms") or row.get("at_ms")
        tier = _TIERS.get(row["tier"], row["tier"])
        facts = [tag("p", *verdict)] if verdict else []
        facts += [tag("p", f"{row['tokens']:,} tokens from {tier}", css="cl-quiet")]
        facts += [tag("p", f"{context.time(at)} {context.zone.key}", css="cl-quiet")] if at else []
        nodes.append(tag("div", tag("p", who), *facts, css="cl-node"))
    if len(rows) > _MAX_NODES_PER_SIDE:
        nodes.append(tag("div", f"And {len(rows) - _MAX_NODES_PER_SIDE} more", css="cl-node cl-quiet"))
    return tag("div", *nodes, css=css if nodes else "")


def _segment_node(
    context: PageContext, index: int, row: Row | None, split: Mapping[str, int], evictions: Sequence[Row]
) -> Html:
    facts = []
    if row and row["reused"] is not None:
        facts.append(", ".join(f"{tokens:,} tokens {outcome}" for outcome, tokens in split.items()))
    if evictions:
        causes = ", ".join(sorted({each["cause"] for each in evictions}))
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
