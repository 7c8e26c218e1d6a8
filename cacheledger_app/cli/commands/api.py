"""Commands that serve the HTTP API, and issue, list and revoke its tokens."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from cacheledger.core.errors import BadInput
from cacheledger_app.cli.options import (
    AuthorOption,
    HomeOption,
    JsonOption,
    ReasonOption,
    author_or_login,
    open_ledger,
    print_json,
    resolve_home,
)
from cacheledger_app.cli.report_commands import report_command
from ledger.access import administrator

tokens_app = typer.Typer(help="Tokens, with which programs call the HTTP API.", no_args_is_help=True)


def api(
    home: HomeOption = None,
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port to listen on.")] = 8600,
    address: Annotated[
        str, typer.Option(help="Where to listen. With no login, loopback only.")
    ] = "127.0.0.1",
    access: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The login and its grants. By default the home's access.toml."),
    ] = None,
    require_token: Annotated[
        bool, typer.Option("--require-token", help="Refuse callers with no token, even with no access file.")
    ] = False,
    rate_limit: Annotated[int, typer.Option(min=1, help="Each caller's requests a minute.")] = 600,
) -> None:
    """Serve the HTTP API, until interrupted. Its OpenAPI document is at /v1/openapi.json."""
    from cacheledger_app.api.server import run_api

    run_api(
        resolve_home(home),
        address,
        port,
        lambda url: typer.echo(f"The API is at {url}/v1 (Ctrl+C stops)."),
        access,
        require_token=require_token,
        per_minute=rate_limit,
    )


class RightChoice(StrEnum):
    COMPLIANCE = "compliance"
    FINANCE = "finance"
    ENGINEERING = "engineering"
    OPERATE = "operate"


@tokens_app.command()
def issue(
    name: Annotated[str, typer.Argument(help="A name by which to find the token in the list.")],
    rights: Annotated[
        list[RightChoice], typer.Option("--right", help="A right to give it; may be repeated.")
    ],
    entities: Annotated[
        list[str] | None, typer.Option("--entity", metavar="ID", help="An entity it covers; may be repeated.")
    ] = None,
    all_entities: Annotated[bool, typer.Option("--all-entities", help="Instead of --entity.")] = False,
    days: Annotated[int, typer.Option(help="How long it lasts, up to 366 days.")] = 90,
    author: AuthorOption = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
) -> None:
    """Issue a token, and print it once. Standard output holds the token alone."""
    from cacheledger.core.times import format_instant
    from ledger.services.api_tokens import TokenRequest, issue_token

    if bool(entities) == all_entities:
        raise BadInput("give --entity, or else --all-entities")
    request = TokenRequest(
        name, tuple(each.value for each in rights), tuple(entities) if entities else None, days
    )
    with open_ledger(home) as ledger:
        issued = issue_token(ledger, administrator(author_or_login(author)), request)
    expires = format_instant(issued.expires_ms)
    if as_json:
        print_json({"id": issued.entry, "token": issued.secret, "expires": expires})
    else:
        typer.echo(issued.secret)
        typer.echo(f"Issued token {issued.entry}, until {expires}. It cannot be shown again.", err=True)


tokens_app.command("list")(report_command("api-tokens"))


@tokens_app.command()
def revoke(
    token: Annotated[int, typer.Argument(metavar="ID", help="The token's id, from the list.")],
    reason: ReasonOption,
    author: AuthorOption = None,
    home: HomeOption = None,
) -> None:
    """Revoke a token for good, from its next request on."""
    from ledger.services.api_tokens import revoke_token

    with open_ledger(home) as ledger:
        revoke_token(ledger, administrator(author_or_login(author)), token, reason)
    typer.echo(f"Token {token} is revoked.")
