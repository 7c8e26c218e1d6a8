"""`cacheledger what-if`."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from cacheledger.core.errors import BadInput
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
        int | None, typer.Option(min=1, max=1_000_000, help="Spread a trace over this many entities.")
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
    from ledger.reports.engineering.what_if.scenarios import SHARING_MODES

    modes = [mode for mode in SHARING_MODES if mode in (sharing or SHARING_MODES)]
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
        from cacheledger.clock import now_ms
        from cacheledger.core.money.rates import RateBook, RatesLoaded
        from ingest.importers.traces import what_if as traced

        given = {"requests": requests, "from": start, "to": end, "month": month, "entity": entity or None}
        _reject_flags("is for the ledger's history, not for a trace", given)
        if format is None:
            raise BadInput(f"give the trace's --format: {', '.join(TraceFormatChoice)}")
        with open_ledger(home) as ledger:
            book = RateBook(each.act for each in ledger.admin_actions(RatesLoaded))
        scenarios = len(modes) * ((len(set(capacities)) or 3) + 1)
        with progress_bar("Replaying", scenarios) as advance:
            answer = traced.what_if_on_trace(
                path,
                format.value,
                book,
                now_ms(),
                sharing=modes,
                capacities=capacities,
                entities=entities or 1,
                model=model,
                advance=advance,
            )
    table = answer.table("scenarios")
    measures = ["hit_rate", "out_of_scope_tokens"]
    # Costs can be compared only where every token is priced, in one currency.
    if len({row["currency"] for row in table.rows}) == 1 and not any(
        row["unpriced_tokens"] or row["other_currencies"] for row in table.rows
    ):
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
