"""`cacheledger what-if`: the catalogue's report on the ledger's history, or its equivalent on a trace."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from cacheledger.core.errors import BadInput
from cacheledger_app.cli.commands.replay import ENTITIES_HELP, TRACE_PATH_HELP, TraceFormatChoice
from cacheledger_app.cli.options import open_ledger
from cacheledger_app.cli.report_commands import ReportInvocation, report_command
from ledger.reports.catalogue.topics.what_if import CAPACITIES_HELP
from ledger.reports.model import Report

_HISTORY_FLAGS = {
    "requests": "requests",
    "from": "start",
    "to": "end",
    "month": "month",
    "entity": "entities",
    "project": "project",
}
"""The flags that a trace has no use for, each with the name of its report parameter."""


def _run_and_chart(
    invocation: ReportInvocation,
    path: Annotated[
        Path | None,
        typer.Argument(help=f"A trace to simulate instead of the ledger's history. {TRACE_PATH_HELP}"),
    ] = None,
    format: Annotated[
        TraceFormatChoice | None,
        typer.Option("--format", case_sensitive=False, help="The trace's format; required with PATH."),
    ] = None,
    trace_entities: Annotated[int | None, typer.Option("--entities", help=ENTITIES_HELP)] = None,
    model: Annotated[
        str | None, typer.Option(help="Price the trace at today's rates for this model instead of its own.")
    ] = None,
    capacity_tokens: Annotated[
        list[str] | None,
        typer.Option(
            "--capacity-tokens", help=f"{CAPACITIES_HELP} Write it as 800000, 800,000, 800k or 0.8M."
        ),
    ] = None,
) -> None:
    from ledger.reports.engineering.what_if.quantities import parse_counts

    capacities = [count for text in capacity_tokens or () for count in parse_counts(text)]
    invocation.arguments["capacities"] = capacities
    if path is None:
        trace_flags = {"format": format, "entities": trace_entities, "model": model}
        _reject_flags(trace_flags, "needs the PATH of a trace")
        report = invocation.run("Replaying")
    else:
        report = _run_on_trace(invocation, path, format, trace_entities, model)
    invocation.output(report if invocation.as_json else _with_charts(report, capacities))


def _run_on_trace(
    invocation: ReportInvocation,
    path: Path,
    format: TraceFormatChoice | None,
    entities: int | None,
    model: str | None,
) -> Report:
    from cacheledger_app.cli.progress import progress_bar
    from ingest.importers.traces.what_if import what_if_on_trace

    arguments = invocation.arguments
    history_flags = {flag: arguments[name] for flag, name in _HISTORY_FLAGS.items()}
    _reject_flags(history_flags, "is for the ledger's history, not for a trace")
    if format is None:
        raise BadInput(f"give the trace's --format: {', '.join(TraceFormatChoice)}")
    with open_ledger(invocation.home) as ledger:
        return what_if_on_trace(
            ledger,
            invocation.principal,
            path,
            format.value,
            sharing=arguments["sharing"] or (),
            capacities=arguments["capacities"] or (),
            entities=1 if entities is None else entities,
            model=model,
            progress=partial(progress_bar, "Replaying"),
        )


def _with_charts(report: Report, capacities: Sequence[int]) -> Report:
    """Puts the answer, and a text bar chart of each measure, before the report's notes."""
    from cacheledger_app.cli.bar_chart import bar_chart_lines
    from ledger.reports.engineering.what_if.history import compare_sharing
    from ledger.reports.engineering.what_if.scenarios import costs_are_comparable

    table = report.table("scenarios")
    measures = ["hit_rate", "out_of_scope_tokens"]
    if costs_are_comparable(table.rows):
        measures.append("cost")
    charts = [
        line for measure in measures for line in bar_chart_lines(table, ("sharing", "capacity"), measure)
    ]
    return replace(report, notes=[*compare_sharing(table.rows, capacities), "", *charts, *report.notes])


def _reject_flags(flags: Mapping[str, object], reason: str) -> None:
    for name, value in flags.items():
        if value not in (None, []):
            raise BadInput(f"--{name} {reason}")


what_if = report_command("what-if", _run_and_chart)
