"""Commands that create, list and revoke the API keys of applications and gateways."""

import sys
from typing import Annotated

import typer

from cacheledger_app.cli.commands.controls import ExactOption, WaitOption, print_control, warn_if_unpublished
from cacheledger_app.cli.options import (
    AuthorOption,
    HomeOption,
    JsonOption,
    ReasonOption,
    author_or_login,
    open_ledger,
    print_json,
)
from cacheledger_app.cli.report_commands import report_command
from ledger.access import administrator

app = typer.Typer(help="API keys, which tell an engine who is calling.", no_args_is_help=True)


@app.command()
def create(
    entity: Annotated[str | None, typer.Option(help="The entity whose application will use the key.")] = None,
    project: Annotated[str | None, typer.Option(help="The application's project. Needs --entity.")] = None,
    gateway: Annotated[
        str | None,
        typer.Option(help="Instead of --entity: the gateway's name under [gateways] in the policy."),
    ] = None,
    name: Annotated[str | None, typer.Option(help="A name by which to find the key in the list.")] = None,
    exact: ExactOption = False,
    author: AuthorOption = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
) -> None:
    """Create a key, and print it once. An application sends it as its ordinary API key.

    Standard output holds the key alone. `cacheledger controls ID --wait SECONDS` waits until every
    enforcing engine knows it.
    """
    from cacheledger_app.cli.output import print_lines
    from ledger.services.api_keys import create_api_key

    principal = administrator(author_or_login(author))
    with open_ledger(home) as ledger:
        created = create_api_key(
            ledger, principal, entity=entity, project=project, gateway=gateway, name=name, exact=exact
        )
    if as_json:
        print_json({"id": created.entry, "key": created.key})
    else:
        typer.echo(created.key)
        typer.echo(f"Created API key {created.entry}. Keep it now: it cannot be shown again.", err=True)
    if created.warning:
        print_lines(f"cacheledger: {created.warning}", err=True)
    warn_if_unpublished(created.publish_error)


app.command("list")(report_command("api-keys"))


@app.command()
def revoke(
    key: Annotated[
        str,
        typer.Argument(
            metavar="ID",
            help="The key's id, or - to read the key itself from standard input, as after a leak.",
        ),
    ],
    reason: ReasonOption = "Not given.",
    author: AuthorOption = None,
    wait: WaitOption = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
) -> None:
    """Revoke a key for good, so that it identifies nobody. What it has cached stays until it is purged."""
    from ledger.services.api_keys import revoke_api_key

    principal = administrator(author_or_login(author))
    id_or_key = sys.stdin.readline(1024) if key == "-" else key
    with open_ledger(home) as ledger:
        result = revoke_api_key(ledger, principal, id_or_key, reason)
        warn_if_unpublished(result.publish_error)
        print_control(ledger, principal, result.entry, wait, as_json)
