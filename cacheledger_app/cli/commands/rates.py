"""Commands that load and list rate cards."""

from pathlib import Path
from typing import Annotated, get_args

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
    from cacheledger.core.events import Tier
    from cacheledger.core.money.rates import RateBook, RatesLoaded
    from ingest.importers.sheets.rates import read_rates

    loaded = read_rates(file)
    with open_ledger(home) as ledger:
        held = set(RateBook(each.act for each in ledger.admin_actions(RatesLoaded)).rates)
        if changed := set(loaded.rates) - held:
            ledger.record(loaded, author_or_login(author))
    typer.echo(f"Rates read: {len(loaded.rates):,}. New or changed: {len(changed):,}.")
    usual = {*get_args(Tier), "5m", "30m", "1h", "12h", "batch", "flex", "priority"}
    if tiers := {rate.tier for rate in loaded.rates if rate.tier and not usual >= set(rate.tier.split())}:
        typer.echo(f"No engine has the tier {', '.join(sorted(tiers))}; check the spelling.", err=True)


@app.command("list")
def list_rates(home: HomeOption = None, as_json: JsonOption = False, as_csv: CsvOption = False) -> None:
    """Print every rate, with the instant from which it holds."""
    from cacheledger_app.cli.output import print_report
    from ledger.reports.finance.listings import rate_list

    with open_reader(home) as reader:
        print_report(rate_list(reader), as_json=as_json, as_csv=as_csv)
