"""`cacheledger contract`: what each route's cache is, and what a release changed."""

from typing import Annotated

import typer

from cacheledger_app.cli.options import (
    CsvOption,
    FromOption,
    HomeOption,
    JsonOption,
    MonthOption,
    TableOption,
    ToOption,
    ZoneOption,
)
from cacheledger_app.cli.reporting import open_reader, parse_period, validated_filters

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
    from cacheledger_app.cli import output
    from ledger.reports.contracts.current import contracts

    period = parse_period(start, end, month, zone)
    with open_reader(home) as reader:
        report = contracts(reader, validated_filters(reader, period, None), route)
    output.print_report(report, as_json=as_json, as_csv=as_csv, table=table, zone=zone)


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
    from cacheledger_app.cli import output
    from ledger.reports.contracts import comparison

    with open_reader(home) as reader:
        report = comparison.compare_releases(reader, before=before, after=after)
    output.print_report(report, as_json=as_json, as_csv=as_csv, table=table)
