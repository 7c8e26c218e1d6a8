"""Commands that load and list rate cards."""

from pathlib import Path
from typing import Annotated, get_args

import typer

from cacheledger.commands.answering import reading
from cacheledger.commands.options import (
    AuthorOption,
    CsvOption,
    HomeOption,
    JsonOption,
    author_or_login,
    open_ledger,
)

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
    from ingest.sheets.rates import read_rates
    from ledger.core.events import Tier
    from ledger.core.money.rates import RateBook, RatesLoaded

    loaded = read_rates(file)
    with open_ledger(home) as ledger:
        held = set(RateBook(each.act for each in ledger.acts(RatesLoaded)).rates)
        if changed := set(loaded.rates) - held:
            ledger.record(loaded, author_or_login(author))
    typer.echo(f"Rates read: {len(loaded.rates):,}. New or changed: {len(changed):,}.")
    usual = {*get_args(Tier), "5m", "30m", "1h", "12h", "batch", "flex", "priority"}
    if tiers := {rate.tier for rate in loaded.rates if rate.tier and not usual >= set(rate.tier.split())}:
        typer.echo(f"No engine has the tier {', '.join(sorted(tiers))}; check the spelling.", err=True)


@app.command("list")
def list_rates(home: HomeOption = None, as_json: JsonOption = False, as_csv: CsvOption = False) -> None:
    """Print every rate, with the instant from which it holds."""
    from cacheledger.output import show
    from ledger.reports.finance.listings import rate_list

    with reading(home) as reader:
        show(rate_list(reader), as_json=as_json, as_csv=as_csv)
