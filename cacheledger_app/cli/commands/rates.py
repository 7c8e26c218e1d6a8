"""Commands that load and list rate cards."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cacheledger_app.cli.options import (
    AuthorOption,
    CsvOption,
    HomeOption,
    JsonOption,
    author_or_login,
    open_ledger,
)
from cacheledger_app.cli.reporting import open_reader
from ledger.access import administrator

if TYPE_CHECKING:
    from ledger.services.sheets import SheetLoadResult

app = typer.Typer(help="Load and list the prices of tokens.", no_args_is_help=True)


@app.command()
def load(
    file: Annotated[
        Path, typer.Argument(help="CSV or xlsx: model, currency, from, input, cache_read, output.")
    ],
    home: HomeOption = None,
    author: AuthorOption = None,
) -> None:
    """Record a sheet of prices per million tokens, whole or not at all.

    A row replaces the rate with the same model, tier and date. Other rates stay.
    """
    from ingest.importers.sheets.rates import read_rates
    from ledger.services.sheets import load_rates

    sheet = read_rates(file)
    with open_ledger(home) as ledger:
        result = load_rates(ledger, administrator(author_or_login(author)), sheet)
    print_load_result("Rates", result)


def print_load_result(rows_label: str, result: "SheetLoadResult") -> None:
    from cacheledger_app.cli.output import print_lines

    print_lines(f"{rows_label} read: {result.rows:,}. New or changed: {result.changed:,}.")
    for warning in result.warnings:
        print_lines(warning, err=True)


@app.command("list")
def list_rates(home: HomeOption = None, as_json: JsonOption = False, as_csv: CsvOption = False) -> None:
    """Print every rate, with the instant from which it holds."""
    from cacheledger_app.cli.output import print_report
    from ledger.reports.finance.listings import rate_list

    with open_reader(home) as reader:
        print_report(rate_list(reader), as_json=as_json, as_csv=as_csv)
