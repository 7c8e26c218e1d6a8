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
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
AuthorOption = Annotated[
    str | None,
    typer.Option("--author", envvar="CACHELEDGER_AUTHOR", help="Who does this; your login name by default."),
]
CsvOption = Annotated[bool, typer.Option("--csv", help="Print one table as CSV.")]
TableOption = Annotated[
    str | None, typer.Option("--table", metavar="KEY", help="Print only this table, by its JSON key.")
]
FromOption = Annotated[
    str | None, typer.Option("--from", metavar="DATE", help="The period's first date or time.")
]
ToOption = Annotated[
    str | None, typer.Option("--to", metavar="DATE", help="Its last date, included; or the time it ends.")
]
MonthOption = Annotated[
    str | None, typer.Option("--month", metavar="MONTH", help="A calendar month, such as 2026-07.")
]
ZoneOption = Annotated[str, typer.Option("--zone", help="The time zone of --from, --to and --month.")]
EntityOption = Annotated[
    list[str] | None, typer.Option("--entity", metavar="ID", help="Only this entity; may be repeated.")
]
PdfOption = Annotated[Path | None, typer.Option("--pdf", metavar="FILE", help="Write the report as a PDF.")]
PageOption = Annotated[int, typer.Option("--page", help="Which page of a long table.")]
PageSizeOption = Annotated[
    int | None, typer.Option("--page-size", help="Rows on a page: 20, or 100,000 in CSV and in an extract.")
]
ReasonOption = Annotated[str, typer.Option("--reason", help="Why. It is recorded with the act.")]
PersonOption = Annotated[str | None, typer.Option("--person", help="A user or data subject of the entity.")]
DocumentOption = Annotated[str | None, typer.Option("--document", help="A document of the entity.")]


def resolve_home(folder: Path | None) -> "Home":
    from cacheledger.home import Home

    return Home.from_environment(folder)


def open_ledger(folder: Path | None) -> "Ledger":
    from ledger.ledger import Ledger

    return Ledger(resolve_home(folder))


def author_or_login(author: str | None) -> str:
    return author or getpass.getuser()


def print_json(value: object) -> None:
    typer.echo(json.dumps(value, indent=2))
