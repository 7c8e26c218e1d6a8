"""A request's lineage as a graph of links: writers, then its segments, then later consumers."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from dashboards.components import url
from dashboards.components.cells import words
from dashboards.components.markup import Html, sign, tag
from dashboards.components.page_context import PageContext
from dashboards.components.prompt_bar import segment_token_split
from ledger.reports.model import Report

_Row = Mapping[str, Any]
_MAX_SEGMENTS = 40
_MAX_NODES_PER_SIDE = 2
_TIERS = {"device": "device memory", "host": "host memory"}


def lineage_graph(visit: PageContext, report: Report) -> list[Html]:
    """Consumers are those of the table's current page, so the graph is paged with it."""
    segments = {row["segment"]: row for row in report.table("segments").rows}
    sources = _group_by(report.table("sources").rows, "segment")
    later = report.table("consumers")
    consumers = _group_by(later.rows, "writer_segment")
    evictions = _group_by(report.table("evictions").rows, "segment")
    split = segment_token_split(report)
    places = sorted({*segments, *consumers, *evictions})
    lanes = [
        tag(
            "div",
            _request_nodes(visit, sources[place], "writer", "writer_entity", "cl-before"),
            _segment_node(visit, place, segments.get(place), split.get(place, {}), evictions[place]),
            _request_nodes(visit, consumers[place], "request", "consumer", "cl-after"),
            css="cl-lane",
        )
        for place in places[:_MAX_SEGMENTS]
    ]
    titles = (tag("p", text, css="cl-quiet") for text in ("Computed by", "This request", "Reused later by"))
    left_out = []
    if len(places) > _MAX_SEGMENTS:
        left_out.append(f"The first {_MAX_SEGMENTS} of {len(places):,} segments are drawn.")
    if (later.total_rows or 0) > len(later.rows):
        left_out.append(f"Of {later.total_rows:,} later reuses, these are on the table's current page.")
    graph = tag(
        "div", tag("div", *titles, css="cl-lane"), *lanes, css="cl-graph", role="group", aria_label="Graph"
    )
    return [graph, *(tag("p", line, css="cl-quiet") for line in left_out)]


def _group_by(rows: Sequence[_Row], key: str) -> dict[int, list[_Row]]:
    grouped = defaultdict(list)
    for row in rows:
        if row[key] is not None:
            grouped[row[key]].append(row)
    return grouped


def _request_nodes(visit: PageContext, rows: Sequence[_Row], request: str, entity: str, css: str) -> Html:
    nodes = []
    for row in rows[:_MAX_NODES_PER_SIDE]:
        verdict = [sign("bad"), "Violation"] if row["violation"] else []
        verdict = verdict or ([sign("warning"), "Undecided"] if row["undecided"] else [])
        who = words(visit, entity, "text", row)
        if row[request]:
            who = tag("a", who, href=url.link("lineage", {"request": row[request]}), title=row[request])
        at = row.get("written_ms") or row.get("at_ms")
        tier = _TIERS.get(row["tier"], row["tier"])
        facts = [tag("p", *verdict)] if verdict else []
        facts += [tag("p", f"{row['tokens']:,} tokens from {tier}", css="cl-quiet")]
        facts += [tag("p", f"{visit.time(at)} {visit.zone.key}", css="cl-quiet")] if at else []
        nodes.append(tag("div", tag("p", who), *facts, css="cl-node"))
    if len(rows) > _MAX_NODES_PER_SIDE:
        nodes.append(tag("div", f"And {len(rows) - _MAX_NODES_PER_SIDE} more", css="cl-node cl-quiet"))
    return tag("div", *nodes, css=css if nodes else "")


def _segment_node(
    visit: PageContext, place: int, row: _Row | None, split: Mapping[str, int], evictions: Sequence[_Row]
) -> Html:
    facts = []
    if row and row["reused"] is not None:
        facts.append(", ".join(f"{tokens:,} tokens {share}" for share, tokens in split.items()))
    if evictions:
        causes = ", ".join(sorted({each["cause"] for each in evictions}))
        facts.append(
            f"Evicted ({causes}), last at {words(visit, 'at_ms', 'time', evictions[-1])} {visit.zone.key}"
        )
    name = "Output"
    if row:
        name = f"{words(visit, 'type', 'text', row)}, scope {words(visit, 'scope', 'text', row).lower()}"
    lines = (tag("p", fact, css="cl-quiet") for fact in facts)
    css = f"cl-node cl-own {'cl-warm' if 'reused' in split else 'cl-barred' if 'blocked' in split else ''}"
    return tag("div", tag("p", f"{place} {name}"), *lines, css=css)
