"""Options that many commands share."""

import getpass
import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from ledger.home import Home
    from ledger.ledger import Ledger

HomeOption = Annotated[
    Path | None,
    typer.Option("--home", envvar="CACHELEDGER_HOME", help="The home folder; ~/.cacheledger by default."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
AuthorOption = Annotated[
    str | None,
    typer.Option("--author", envvar="CACHELEDGER_AUTHOR", help="Who does this; your login name by default."),
]


def home_at(folder: Path | None) -> "Home":
    from ledger.home import Home

    return Home.from_environment(folder)


def open_ledger(folder: Path | None) -> "Ledger":
    from ledger.ledger import Ledger

    return Ledger(home_at(folder))


def author_or_login(author: str | None) -> str:
    return author or getpass.getuser()


def print_json(value: object) -> None:
    typer.echo(json.dumps(value, indent=2))
