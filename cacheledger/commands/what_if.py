"""`cacheledger what-if`."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from cacheledger.commands.answering import filters_of, period_of, reading
from cacheledger.commands.options import (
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
from cacheledger.commands.replay import Format, Sharing
from ledger.core.errors import BadInput


def what_if(
    path: Annotated[Path | None, typer.Argument(help="A trace; by default, the ledger's history.")] = None,
    format: Annotated[
        Format | None, typer.Option("--format", case_sensitive=False, help="The trace's format.")
    ] = None,
    sharing: Annotated[
        list[Sharing] | None, typer.Option(case_sensitive=False, help="Only this mode; may be repeated.")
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
    from cacheledger.bars import bars
    from cacheledger.output import show
    from cacheledger.progress import progress
    from ledger.reports.engineering.what_if.scenarios import SHARING

    modes = [mode for mode in SHARING if mode in (sharing or SHARING)]
    capacities = capacity_tokens or ()
    if path is None:
        from ledger.reports.engineering.what_if import history

        _refuse("needs the PATH of a trace", {"format": format, "entities": entities, "model": model})
        period = period_of(start, end, month, zone)
        most = history.REQUESTS if requests is None else requests
        with reading(home) as reader, progress("Replaying", None):
            answer = history.what_if(reader, filters_of(reader, period, entity), modes, capacities, most)
    else:
        from ingest.traces import what_if as traced
        from ledger.clock import now_ms
        from ledger.core.money.rates import RateBook, RatesLoaded

        given = {"requests": requests, "from": start, "to": end, "month": month, "entity": entity or None}
        _refuse("is for the ledger's history, not for a trace", given)
        if format is None:
            raise BadInput(f"give the trace's --format: {', '.join(Format)}")
        with open_ledger(home) as ledger:
            book = RateBook(each.act for each in ledger.acts(RatesLoaded))
        scenarios = len(modes) * ((len(set(capacities)) or 3) + 1)
        with progress("Replaying", scenarios) as advance:
            answer = traced.what_if(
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
        charts = [line for measure in measures for line in bars(table, ("sharing", "capacity"), measure)]
        answer = replace(answer, notes=[*charts, *answer.notes])
    show(answer, as_json=as_json, as_csv=as_csv, zone=zone)


def _refuse(why: str, flags: Mapping[str, object]) -> None:
    for name, value in flags.items():
        if value is not None:
            raise BadInput(f"--{name} {why}")
