"""Commands that load budgets and say how spend and alerts stand."""

from pathlib import Path
from typing import Annotated

import typer

from cacheledger.core.errors import BadInput, CheckFailed
from cacheledger.core.times import Period
from cacheledger_app.cli.options import (
    AuthorOption,
    CsvOption,
    EntityOption,
    HomeOption,
    JsonOption,
    author_or_login,
    open_ledger,
    resolve_home,
)
from cacheledger_app.cli.reporting import open_reader, validated_filters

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
    from cacheledger.clock import now_ms
    from cacheledger.core.money.budgets import (
        BudgetsLoaded,
        current_budgets,
        names_missing_from_policy,
        resolve_budget_names,
    )
    from cacheledger.core.money.owners import CostCentreMap, OwnersLoaded
    from cacheledger_app.cli.output import print_lines
    from ingest.importers.sheets.budgets import read_budgets

    loaded = read_budgets(file)
    with open_ledger(home) as ledger:
        policy = ledger.policies().at(now_ms()).policy
        loaded = resolve_budget_names(loaded, policy)
        held = set(current_budgets(each.act for each in ledger.admin_actions(BudgetsLoaded)))
        if changed := set(loaded.budgets) - held:
            ledger.record(loaded, author_or_login(author))
        owners = CostCentreMap(each.act for each in ledger.admin_actions(OwnersLoaded)).owners
    typer.echo(f"Budgets read: {len(loaded.budgets):,}. New or changed: {len(changed):,}.")
    targets = [budget.target for budget in loaded.budgets]
    if unknown := names_missing_from_policy(policy, ((each.entity, each.project) for each in targets)):
        print_lines(f"The policy does not name {', '.join(unknown)}; check the spelling.", err=True)
    mapped = {each.cost_centre.casefold() for each in owners}
    if unknown := sorted({n for each in targets if (n := each.cost_centre) and n.casefold() not in mapped}):
        print_lines(
            f"No traffic is mapped to the cost centre {', '.join(unknown)}; see `owners list`.", err=True
        )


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
    from cacheledger.clock import now_ms
    from ledger.services.alerts.outbox import retry_failed

    with open_ledger(home) as ledger, ledger.database.writing() as connection:
        count = retry_failed(connection, now_ms())
    typer.echo(f"Deliveries waiting again: {count:,}.")


@app.command()
def ping(
    destination: Annotated[str, typer.Argument(help="Its name in the home's alerts.toml.")],
    home: HomeOption = None,
) -> None:
    """Send a test message to a destination now. Exit 1 unless it is accepted."""
    import secrets

    from cacheledger.clock import now_ms
    from ledger.services.alerts.destinations import read_destinations
    from ledger.services.alerts.http_post import post_message
    from ledger.services.alerts.messages import AlertMessage

    known = read_destinations(at := resolve_home(home))
    if destination not in known:
        raise BadInput(
            f"{at.folder / 'alerts.toml'} names no {destination!r}; it has: {', '.join(known) or 'none'}"
        )
    text = "A test from cacheledger: budget alerts will arrive here."
    outcome = post_message(
        AlertMessage(f"ping_{secrets.token_hex(12)}", "ping", now_ms(), text, {}), known[destination]
    )
    if not outcome.delivered:
        raise CheckFailed(f"the test did not reach {destination}: {outcome.words}")
    typer.echo(f"Delivered to {destination}: {outcome.words}.")
