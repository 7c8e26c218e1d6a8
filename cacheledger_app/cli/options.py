"""Options that many commands share."""

import getpass
import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from cacheledger.home import Home
    from ledger.ledger import Ledger

HomeOption = Annotated[
    Path | None,
    typer.Option("--home", envvar="CACHELEDGER_HOME", help="The home folder; ~/.cacheledger by default."),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON instead of text.")]
AuthorOption = Annotated[
    str | None,
    typer.Option(
        "--author",
        envvar="CACHELEDGER_AUTHOR",
        help="The name recorded as this action's author; your login name by default.",
    ),
]
CsvOption = Annotated[
    bool, typer.Option("--csv", help="Print one table as CSV: the first, unless --table names another.")
]
TableOption = Annotated[
    str | None, typer.Option("--table", metavar="KEY", help="Print only this table, by its JSON key.")
]
FromOption = Annotated[
    str | None,
    typer.Option(
        "--from",
        metavar="DATE",
        help="The start of the period, as 2026-07-01 or 2026-07-01T09:00:00Z. By default, it has no start.",
    ),
]
ToOption = Annotated[
    str | None,
    typer.Option(
        "--to",
        metavar="DATE",
        help="The end of the period. A date, as 2026-07-31, includes that whole day; a time, as "
        "2026-07-31T15:00:00Z, is excluded. By default, it has no end.",
    ),
]
MonthOption = Annotated[
    str | None,
    typer.Option(
        "--month", metavar="MONTH", help="A calendar month, such as 2026-07, instead of --from and --to."
    ),
]
ZoneOption = Annotated[
    str, typer.Option("--zone", help="The time zone of --from, --to and --month, such as Europe/Berlin.")
]
PdfOption = Annotated[Path | None, typer.Option("--pdf", metavar="FILE", help="Write the report as a PDF.")]
ReasonOption = Annotated[
    str, typer.Option("--reason", help="Why you are doing this. It is recorded in the admin log.")
]
PersonOption = Annotated[
    str | None,
    typer.Option(
        "--person", help="The id of a user or data subject, as applications send it. Needs --entity."
    ),
]
DocumentOption = Annotated[
    str | None,
    typer.Option("--document", help="The id of a document, as applications send it. Needs --entity."),
]


def resolve_home(folder: Path | None) -> "Home":
    from cacheledger.home import Home

    return Home.from_environment(folder)


def open_ledger(folder: Path | None, *, restoring: bool = False) -> "Ledger":
    from ledger.ledger import Ledger

    return Ledger(resolve_home(folder), restoring=restoring)


def author_or_login(author: str | None) -> str:
    return author or getpass.getuser()


def print_json(value: object) -> None:
    typer.echo(json.dumps(value, indent=2))
