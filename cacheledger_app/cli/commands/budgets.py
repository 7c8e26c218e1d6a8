"""Commands that load budgets and report on their spend and alerts."""

from pathlib import Path
from typing import Annotated

import typer

from cacheledger.core.errors import CheckFailed
from cacheledger_app.cli.commands.rates import print_load_result
from cacheledger_app.cli.options import (
    AuthorOption,
    HomeOption,
    author_or_login,
    open_ledger,
)
from cacheledger_app.cli.report_commands import report_command
from ledger.access import administrator

app = typer.Typer(help="Load budgets, and see their spend and alerts.", no_args_is_help=True)


@app.command()
def load(
    file: Annotated[Path, typer.Argument(help="A CSV or xlsx file.")],
    home: HomeOption = None,
    author: AuthorOption = None,
) -> None:
    """Load a sheet of budgets. If any row is wrong, nothing is loaded.

    A row replaces the budget for the same traffic, period and first day. Other budgets stay, and a closed
    month keeps those that it had. A column that is left out changes nothing, and an empty cell means the
    default. The columns are:

    amount, currency (required): the currency may be 'tokens', which counts prompt and output together.

    entity, cost_centre, project, agent, population, model, segment_type, scope: the budget covers the traffic
    that matches all those filled in, or all traffic if none is. A project, agent or population needs its
    entity. Entities and projects may be written by their names in the policy.

    period: day, week (from Monday), month (the default), quarter or year.

    time zone: where the period begins and ends; UTC by default.

    thresholds: the whole percentages at which an alert fires; 80 and 100 by default.

    kill switch: yes to pause reuse once the budget is overspent. Such a budget may name only an entity,
    project, model and segment type.

    from, until: the budget applies in full to every period that these days touch. Where two budgets overlap,
    the later start wins. To end a budget, load it again with 'until'.
    """
    from ingest.importers.sheets.budgets import read_budgets
    from ledger.services.sheets import load_budgets

    sheet = read_budgets(file)
    with open_ledger(home) as ledger:
        result = load_budgets(ledger, administrator(author_or_login(author)), sheet)
    print_load_result("Budgets", result)


app.command("list")(report_command("budget-list"))
app.command("history")(report_command("budget-history"))
app.command("status")(report_command("budget-status"))
app.command("alerts")(report_command("budget-alerts"))


@app.command()
def resend(home: HomeOption = None, author: AuthorOption = None) -> None:
    """Queue every failed delivery again. A running consumer sends it with the same message id."""
    from ledger.services.alerts.actions import resend_failed_alerts

    with open_ledger(home) as ledger:
        count = resend_failed_alerts(ledger, administrator(author_or_login(author)))
    typer.echo(f"Deliveries waiting again: {count:,}.")


@app.command()
def ping(
    destination: Annotated[str, typer.Argument(help="The destination's name in the home's alerts.toml.")],
    home: HomeOption = None,
) -> None:
    """Send a test message to a destination now. Exit 1 unless it is accepted."""
    from ledger.services.alerts.actions import ping_destination

    with open_ledger(home) as ledger:
        outcome = ping_destination(ledger, administrator(""), destination)
    if not outcome.delivered:
        raise CheckFailed(f"the test did not reach {destination}: {outcome.description}")
    typer.echo(f"Delivered to {destination}: {outcome.description}.")
