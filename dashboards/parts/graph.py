"""A request's lineage as a graph of links: writers, then its segments, then later consumers."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from dashboards.parts.cells import cell, words
from dashboards.parts.markup import Html, sign, tag
from dashboards.parts.visit import Visit
from ledger.reports.shape import Report

_Row = Mapping[str, Any]
_SEGMENTS_DRAWN = 40
_NODES_A_SIDE = 3


def lineage_graph(visit: Visit, report: Report) -> list[Html]:
    """Consumers are those of the table's current page, so the graph is paged with it."""
    segments = {row["segment"]: row for row in report.table("segments").rows}
    sources = _by(report.table("sources").rows, "segment")
    later = report.table("consumers")
    consumers = _by(later.rows, "writer_segment")
    evictions = _by(report.table("evictions").rows, "segment")
    places = sorted({*segments, *consumers, *evictions})
    lanes = [
        tag(
            "div",
            _side(visit, sources[place], "writer", "writer_entity", "cl-before"),
            _segment(visit, place, segments.get(place), evictions[place]),
            _side(visit, consumers[place], "request", "consumer", "cl-after"),
            css="cl-lane",
        )
        for place in places[:_SEGMENTS_DRAWN]
    ]
    titles = (tag("p", text, css="cl-quiet") for text in ("Computed by", "This request", "Reused later by"))
    left_out = []
    if len(places) > _SEGMENTS_DRAWN:
        left_out.append(f"The first {_SEGMENTS_DRAWN} of {len(places):,} segments are drawn.")
    if (later.total_rows or 0) > len(later.rows):
        left_out.append(f"Of {later.total_rows:,} later reuses, these are on the table's current page.")
    graph = tag(
        "div", tag("div", *titles, css="cl-lane"), *lanes, css="cl-graph", role="group", aria_label="Graph"
    )
    return [graph, *(tag("p", line, css="cl-quiet") for line in left_out)]


def _by(rows: Sequence[_Row], key: str) -> dict[int, list[_Row]]:
    grouped = defaultdict(list)
    for row in rows:
        if row[key] is not None:
            grouped[row[key]].append(row)
    return grouped


def _side(visit: Visit, rows: Sequence[_Row], request: str, entity: str, css: str) -> Html:
    nodes = []
    for row in rows[:_NODES_A_SIDE]:
        verdict = [sign("bad"), "Violation · "] if row["violation"] else []
        verdict = verdict or ([sign("warning"), "Undecided · "] if row["undecided"] else [])
        link = cell(visit, request, "id", row) if row[request] else "An unknown request"
        facts = tag("p", *verdict, f"{row['tokens']:,} tokens from {row['tier']}", css="cl-quiet")
        nodes.append(
            tag("div", tag("p", link, f" {words(visit, entity, 'text', row)}"), facts, css="cl-node")
        )
    if len(rows) > _NODES_A_SIDE:
        nodes.append(tag("div", f"And {len(rows) - _NODES_A_SIDE} more", css="cl-node cl-quiet"))
    return tag("div", *nodes, css=css if nodes else "")


def _segment(visit: Visit, place: int, row: _Row | None, evictions: Sequence[_Row]) -> Html:
    facts = []
    if row and row["reused"] is not None:
        facts.append(f"{row['reused']:,} reused, {row['computed']:,} computed")
    if evictions:
        causes = ", ".join(sorted({each["cause"] for each in evictions}))
        facts.append(f"Evicted ({causes}), last at {words(visit, 'at_ms', 'time', evictions[-1])}")
    name = f"{words(visit, 'type', 'text', row)}, scope {row['scope']}" if row else "Output"
    lines = (tag("p", fact, css="cl-quiet") for fact in facts)
    css = "cl-node cl-own cl-warm" if row and row["reused"] else "cl-node cl-own"
    return tag("div", tag("p", f"{place} {name}"), *lines, css=css)
