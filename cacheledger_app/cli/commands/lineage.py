"""`cacheledger lineage`: one request as a tree."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from cacheledger_app.cli.report_commands import ReportInvocation, report_command
from ledger.reports.model import Report

_TREE_TABLES = [
    "segments",
    "receipt",
    "misses",
    "decision",
    "missing_ids",
    "reuse_key_changes",
    "sources",
    "reusers",
    "consumers",
    "evictions",
    "findings",
]


def _print_lineage(invocation: ReportInvocation) -> None:
    from cacheledger_app.cli.output import coverage_lines, paging_lines, print_lines

    report = invocation.run()
    is_trace = report.tables[0].key == "requests"
    if invocation.as_json or is_trace:
        invocation.output(report)
        return
    print_lines(*_tree_lines(report))
    print_lines(*(f"Later reuses: {line}" for line in paging_lines(report.table("consumers"))))
    print_lines(*_other_table_lines(report), "", *coverage_lines(report.coverage))


lineage = report_command("lineage", _print_lineage)


def _other_table_lines(report: Report) -> Iterator[str]:
    """Yields the lines of the tables that are not part of the tree."""
    from ledger.reports.export import format_value

    for table in report.tables:
        if table.rows and table.key not in _TREE_TABLES:
            yield f"{table.title}:"
            for row in table.rows:
                known = (each for each in table.columns if not each.detail and row[each.key] is not None)
                yield "  " + "; ".join(
                    f"{each.label}: {format_value(row[each.key], each.kind)}" for each in known
                )


def _tree_lines(report: Report) -> Iterator[str]:
    from ledger.reports.export import format_value

    hit = {figure.key: format_value(figure.value, figure.kind) for figure in report.figures}
    caller = (
        " / ".join(filter(None, map(report.value, ("entity", "project", "agent")))) or "an unlabelled caller"
    )
    yield f"Request {hit['request']}" + (f" ({hit['request_id']})" if report.value("request_id") else "")
    if report.value("trace_id"):
        yield f"Trace {hit['trace_id']}"
    yield f"From {caller} at {hit['at_ms']}, {hit['status']}"
    if report.value("status") == "refused":
        yield f"On {hit['engine']}"
        yield from (row["explanation"] for row in report.table("decision").rows)
        yield from map(_describe_finding, report.table("findings").rows)
        return
    yield f"Model {hit['model']} on {hit['engine']} replica {hit['replica']}"
    yield f"{hit['prompt_tokens']} prompt tokens, {hit['cached_tokens']} cached; {hit['output_tokens']} out"
    for row in report.table("reuse_key_changes").rows:
        change = f"{row['part']} changed from {row['before'] or 'none'} to {row['after'] or 'none'}"
        yield f"Reuse key: {change}, since the {row['against']}'s request {row['request']}"

    branches: dict[int | None, list[str]] = defaultdict(list)
    for row in report.table("receipt").rows:
        if row["document"]:
            version = f", version {row['version']}" if row["version"] else ""
            branches[row["segment"]].append(f"from document {row['document']}{version}")
    for row in (*report.table("missing_ids").rows, *report.table("decision").rows):
        branches[row["segment"]].append(row["explanation"])
    for row in report.table("sources").rows:
        writer = (
            f"{_describe_party(row['writer_entity'])} in {row['writer']}"
            if row["writer"]
            else "an unknown writer"
        )
        branches[row["segment"]].append(f"{row['tokens']:,} reused from {row['tier']}, computed by {writer}")
    for row in report.table("misses").rows:
        branches[row["segment"]].append(f"{row['tokens']:,} missed ({row['cause']}): {row['why']}")
    for row in report.table("findings").rows:
        branches[row["segment"]].append(_describe_finding(row))
    later = report.table("consumers")
    for row in report.table("reusers").rows if len(later.rows) < (later.total_rows or 0) else ():
        violations = f", violations: {row['violations']:,}" if row["violations"] else ""
        branches[row["writer_segment"]].append(
            f"{row['tokens']:,} reused later in all by {_describe_party(row['consumer'])} "
            f"(reuses: {row['reuses']:,}{violations})"
        )
    for row in reversed(later.rows):
        recipient = (
            f"{_describe_party(row['consumer'])} in {row['request']} at {format_value(row['at_ms'], 'time')}"
        )
        branches[row["writer_segment"]].append(
            f"{row['tokens']:,} reused later by {recipient}{_verdict_suffix(row)}"
        )
    for row in report.table("evictions").rows:
        when = format_value(row["at_ms"], "time")
        cause = row["cause"] + (f", to make room for {row['displaced_by']}" if row["displaced_by"] else "")
        branches[row["segment"]].append(f"{row['tokens']:,} evicted from {row['tier']} at {when} ({cause})")

    yield from dict.fromkeys(branches.pop(None, []))
    headings = {
        row["segment"]: f"{row['type']}, {row['sensitivity']}, scope {row['scope']}"
        + (f", owned by {row['owner']}" if row["owner"] else "")
        + f": {format_value(row['reused'], 'tokens')} reused, "
        + f"{format_value(row['computed'], 'tokens')} computed"
        for row in report.table("segments").rows
    }
    positions = sorted(position for position in headings.keys() | branches.keys() if position is not None)
    for position in positions:
        fork, stem = ("└─", "  ") if position == positions[-1] else ("├─", "│ ")
        yield f"{fork} {position} {headings.get(position, 'output')}"
        leaves = branches[position]
        for number, leaf in enumerate(leaves, 1):
            yield f"{stem} {'└─' if number == len(leaves) else '├─'} {leaf}"


def _describe_finding(row: Mapping[str, Any]) -> str:
    prevented = ", prevented" if row["outcome"] == "prevented" else ""
    return f"{row['code']} ({row['certainty']}{prevented}): {row['explanation']}"


def _describe_party(entity: str | None) -> str:
    return entity or "an unlabelled caller"


def _verdict_suffix(reuse: Mapping[str, Any]) -> str:
    if reuse["violation"]:
        return " (violation)"
    return " (undecided)" if reuse["undecided"] else ""
