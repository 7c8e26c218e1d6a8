"""Commands that load budgets and say how spend and alerts stand."""

from pathlib import Path
from typing import Annotated

import typer

from cacheledger.core.errors import CheckFailed
from cacheledger.core.times import Period
from cacheledger_app.cli.commands.rates import print_load_result
from cacheledger_app.cli.options import (
    AuthorOption,
    CsvOption,
    EntityOption,
    HomeOption,
    JsonOption,
    author_or_login,
    open_ledger,
)
from cacheledger_app.cli.reporting import open_reader, validated_filters
from ledger.access import administrator

app = typer.Typer(help="Load budgets, and see their spend and alerts.", no_args_is_help=True)


@app.command()
def load(
    file: Annotated[Path, typer.Argument(help="CSV or xlsx: entity, project, amount, currency, time zone.")],
    home: HomeOption = None,
    author: AuthorOption = None,
) -> None:
    """Record a sheet of budgets, whole or not at all.

    A row replaces the budget for the same traffic, period and first day. Other budgets stay.
    """
    from ingest.importers.sheets.budgets import read_budgets
    from ledger.services.sheets import load_budgets

    sheet = read_budgets(file)
    with open_ledger(home) as ledger:
        result = load_budgets(ledger, administrator(author_or_login(author)), sheet)
    print_load_result("Budgets", result)


@app.command("list")
def list_budgets(home: HomeOption = None, as_json: JsonOption = False, as_csv: CsvOption = False) -> None:
    """Print every budget."""
    from cacheledger_app.cli.output import print_report
    from ledger.reports.finance.listings import budget_list

    with open_reader(home) as reader:
        print_report(budget_list(reader), as_json=as_json, as_csv=as_csv)


@app.command()
def status(
    month: Annotated[str | None, typer.Option(help="As 2026-07; by default the newest request's.")] = None,
    entity: EntityOption = None,
    table: Annotated[str, typer.Option(help="budgets, or burn_down for each day.")] = "budgets",
    home: HomeOption = None,
    as_json: JsonOption = False,
    as_csv: CsvOption = False,
) -> None:
    """Print a month's spend against each budget, and the spend that has none."""
    from cacheledger_app.cli.output import print_report
    from ledger.reports.finance.budgets import budgets_report, most_common_zone, visible_budgets

    with open_reader(home) as reader:
        filters = validated_filters(reader, Period(), entity)
        report, zone = (
            budgets_report(reader, filters, month),
            most_common_zone(visible_budgets(reader, filters)),
        )
    print_report(report, as_json=as_json, as_csv=as_csv, table=table, zone=zone)


@app.command()
def alerts(
    entity: EntityOption = None,
    home: HomeOption = None,
    as_json: JsonOption = False,
    as_csv: CsvOption = False,
) -> None:
    """Print the alerts that have fired, newest first, and how each one's delivery stands."""
    from cacheledger_app.cli.output import print_report
    from ledger.reports.finance import alerts as reports

    with open_reader(home) as reader:
        print_report(
            reports.alerts_report(reader, validated_filters(reader, Period(), entity)),
            as_json=as_json,
            as_csv=as_csv,
        )


@app.command()
def resend(home: HomeOption = None) -> None:
    """Put every failed delivery back in the outbox, for a consumer to send under the same message id."""
    from ledger.services.alerts.actions import resend_failed_alerts

    with open_ledger(home) as ledger:
        count = resend_failed_alerts(ledger, administrator(""))
    typer.echo(f"Deliveries waiting again: {count:,}.")


@app.command()
def ping(
    destination: Annotated[str, typer.Argument(help="Its name in the home's alerts.toml.")],
    home: HomeOption = None,
) -> None:
    """Send a test message to a destination now. Exit 1 unless it is accepted."""
    from ledger.services.alerts.actions import ping_destination

    with open_ledger(home) as ledger:
        outcome = ping_destination(ledger, administrator(""), destination)
    if not outcome.delivered:
        raise CheckFailed(f"the test did not reach {destination}: {outcome.description}")
    typer.echo(f"Delivered to {destination}: {outcome.description}.")
