"""`cacheledger what-if`."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from cacheledger.core.errors import BadInput
from cacheledger.core.scopes import SharingMode
from cacheledger_app.cli.commands.replay import SharingChoice, TraceFormatChoice
from cacheledger_app.cli.options import (
    CsvOption,
    EntityOption,
    FromOption,
    HomeOption,
    JsonOption,
    MonthOption,
    ToOption,
    ZoneOption,
    open_ledger,
)
from cacheledger_app.cli.reporting import open_reader, parse_period, validated_filters


def what_if(
    path: Annotated[Path | None, typer.Argument(help="A trace; by default, the ledger's history.")] = None,
    format: Annotated[
        TraceFormatChoice | None, typer.Option("--format", case_sensitive=False, help="The trace's format.")
    ] = None,
    sharing: Annotated[
        list[SharingChoice] | None,
        typer.Option(case_sensitive=False, help="Only this mode; may be repeated."),
    ] = None,
    capacity_tokens: Annotated[
        list[int] | None, typer.Option(help="A size of each replica's cache to try; may be repeated.")
    ] = None,
    entities: Annotated[
        int | None, typer.Option(help="Spread a trace over this many synthetic entities, up to 1,000,000.")
    ] = None,
    model: Annotated[str | None, typer.Option(help="Price a trace at this model's rates.")] = None,
    requests: Annotated[
        int | None, typer.Option(help="How many of history's newest requests; 10,000 by default.")
    ] = None,
    start: FromOption = None,
    end: ToOption = None,
    month: MonthOption = None,
    zone: ZoneOption = "UTC",
    entity: EntityOption = None,
    as_json: JsonOption = False,
    as_csv: CsvOption = False,
    home: HomeOption = None,
) -> None:
    """Hit rate, cost and out-of-scope tokens for each sharing mode and capacity. It records nothing."""
    from cacheledger_app.cli.bar_chart import bar_chart_lines
    from cacheledger_app.cli.output import print_report
    from cacheledger_app.cli.progress import progress_bar
    from ledger.reports.engineering.what_if.scenarios import costs_are_comparable

    modes: list[SharingMode] = [mode.value for mode in sharing or ()]
    capacities = capacity_tokens or ()
    if path is None:
        from ledger.reports.engineering.what_if import history

        _reject_flags("needs the PATH of a trace", {"format": format, "entities": entities, "model": model})
        period = parse_period(start, end, month, zone)
        most = history.DEFAULT_REQUESTS if requests is None else requests
        with open_reader(home) as reader, progress_bar("Replaying", None):
            answer = history.what_if(
                reader, validated_filters(reader, period, entity), modes, capacities, most
            )
    else:
        from ingest.importers.traces.what_if import what_if_on_trace
        from ledger.access import SYSTEM

        given = {"requests": requests, "from": start, "to": end, "month": month, "entity": entity or None}
        _reject_flags("is for the ledger's history, not for a trace", given)
        if format is None:
            raise BadInput(f"give the trace's --format: {', '.join(TraceFormatChoice)}")
        with open_ledger(home) as ledger:
            answer = what_if_on_trace(
                ledger,
                SYSTEM,
                path,
                format.value,
                sharing=modes,
                capacities=capacities,
                entities=1 if entities is None else entities,
                model=model,
                progress=partial(progress_bar, "Replaying"),
            )
    table = answer.table("scenarios")
    measures = ["hit_rate", "out_of_scope_tokens"]
    if costs_are_comparable(table.rows):
        measures.append("cost")
    if not as_json:
        charts = [
            line for measure in measures for line in bar_chart_lines(table, ("sharing", "capacity"), measure)
        ]
        answer = replace(answer, notes=[*charts, *answer.notes])
    print_report(answer, as_json=as_json, as_csv=as_csv, zone=zone)


def _reject_flags(why: str, flags: Mapping[str, object]) -> None:
    for name, value in flags.items():
        if value is not None:
            raise BadInput(f"--{name} {why}")
