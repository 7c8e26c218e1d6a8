"""`cacheledger contract`: what each route's cache is, and what a release changed."""

from typing import Annotated

import typer

from cacheledger.commands.answering import filters_of, period_of, reading
from cacheledger.commands.options import (
    CsvOption,
    FromOption,
    HomeOption,
    JsonOption,
    MonthOption,
    TableOption,
    ToOption,
    ZoneOption,
)

app = typer.Typer(no_args_is_help=True, help="Show and compare the cache contracts that engines reported.")


@app.command()
def show(
    route: Annotated[str | None, typer.Argument(help="By default every route.")] = None,
    start: FromOption = None,
    end: ToOption = None,
    month: MonthOption = None,
    zone: ZoneOption = "UTC",
    table: TableOption = None,
    as_json: JsonOption = False,
    as_csv: CsvOption = False,
    home: HomeOption = None,
) -> None:
    """A route's recorded contract beside its declared one, with warm and cold evidence."""
    from cacheledger import output
    from ledger.reports.contracts.current import contracts

    period = period_of(start, end, month, zone)
    with reading(home) as reader:
        report = contracts(reader, filters_of(reader, period, None), route)
    output.show(report, as_json=as_json, as_csv=as_csv, table=table, zone=zone)


@app.command()
def compare(
    before: Annotated[str, typer.Argument(help="A release, as CACHELEDGER_RELEASE named it.")],
    after: Annotated[str, typer.Argument(help="The release to compare with it.")],
    table: TableOption = None,
    as_json: JsonOption = False,
    as_csv: CsvOption = False,
    home: HomeOption = None,
) -> None:
    """The fields that differ between two releases, with the warm and cold evidence of each."""
    from cacheledger import output
    from ledger.reports.contracts import comparing

    with reading(home) as reader:
        report = comparing.compare(reader, before=before, after=after)
    output.show(report, as_json=as_json, as_csv=as_csv, table=table)
