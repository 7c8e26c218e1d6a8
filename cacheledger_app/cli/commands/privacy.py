"""Commands that place and lift legal holds, and erase a person or a document."""

from typing import Annotated

import typer

from cacheledger.core.errors import BadInput
from cacheledger_app.cli.commands.controls import warn_if_unpublished
from cacheledger_app.cli.options import (
    AuthorOption,
    DocumentOption,
    HomeOption,
    JsonOption,
    PersonOption,
    ReasonOption,
    author_or_login,
    open_ledger,
    print_json,
)
from ledger.access import administrator

hold_app = typer.Typer(
    help="Legal holds, which forbid erasure. `report holds` lists them.", no_args_is_help=True
)

_UNKNOWN_ID_WARNING = "cacheledger: the ledger has not seen this id; check it and its letter case"


@hold_app.command()
def place(
    entity: Annotated[
        str,
        typer.Option(
            "--entity",
            help="The entity that the person or document belongs to. "
            "Without --person or --document, the hold covers the whole entity.",
        ),
    ],
    reason: ReasonOption,
    person: PersonOption = None,
    document: DocumentOption = None,
    author: AuthorOption = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
) -> None:
    """Forbid erasing a person, a document, or anything of an entity."""
    from ledger.services.privacy.holds import place_hold

    principal = administrator(author_or_login(author))
    with open_ledger(home) as ledger:
        result = place_hold(ledger, principal, entity, reason, person=person, document=document)
    if not result.known:
        typer.echo(_UNKNOWN_ID_WARNING, err=True)
    if as_json:
        print_json({"hold": result.hold})
    else:
        typer.echo(f"Hold {result.hold} is in force.")


@hold_app.command()
def lift(
    hold: Annotated[int, typer.Argument(help="The hold's id, from `cacheledger report holds`.")],
    reason: ReasonOption,
    author: AuthorOption = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
) -> None:
    """End a legal hold, so that what it covered can be erased."""
    from ledger.services.privacy.holds import lift_hold

    with open_ledger(home) as ledger:
        entry = lift_hold(ledger, administrator(author_or_login(author)), hold, reason)
    if as_json:
        print_json({"hold": hold, "entry": entry})
    else:
        typer.echo(f"Hold {hold} is lifted.")


def erase(
    entity: Annotated[
        str | None, typer.Option("--entity", help="The entity that the person or document belongs to.")
    ] = None,
    person: PersonOption = None,
    document: DocumentOption = None,
    reason: Annotated[
        str,
        typer.Option(
            "--reason",
            help="Why they are erased. Required, except with --resume. The reason is erased with them.",
        ),
    ] = "",
    resume: Annotated[
        int | None,
        typer.Option(
            metavar="ID",
            help="Finish the interrupted erasure with this id, from `cacheledger report erasures`.",
        ),
    ] = None,
    wait: Annotated[
        int,
        typer.Option(
            min=0,
            max=86_400,
            metavar="SECONDS",
            help="Wait up to this long for the engines to purge, and then erase even if some have not.",
        ),
    ] = 30,
    author: AuthorOption = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
) -> None:
    """Purge a person's or document's state, destroy the link to their id permanently, and print a receipt."""
    from cacheledger_app.cli.output import print_report
    from ledger.reports.catalogue.runner import run_report
    from ledger.services.privacy import erasure

    principal = administrator(author_or_login(author))
    with open_ledger(home) as ledger:
        if resume is None and entity is not None:
            result = erasure.erase(
                ledger, principal, entity, reason, person=person, document=document, wait_s=wait
            )
        elif resume is not None and (entity, person, document) == (None, None, None):
            result = erasure.finish_erasure(ledger, principal, resume, wait_s=wait)
        else:
            raise BadInput("give --entity with --person or --document, or else --resume ID alone")
        warn_if_unpublished(result.publish_error)
        receipt = run_report(ledger, principal, "receipt", erasure=result.erasure)
    print_report(receipt, as_json=as_json)
    if not result.known:
        typer.echo(_UNKNOWN_ID_WARNING, err=True)
