"""Commands that place and lift legal holds, and erase a person or a document."""

import sys
from typing import Annotated

import typer

from cacheledger.core.errors import BadInput
from cacheledger_app.cli.commands.controls import (
    DryRunOption,
    ExactOption,
    print_review,
    print_warnings,
    warn_if_unpublished,
)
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

_YesOption = Annotated[
    bool, typer.Option("--yes", help="Do not ask first. The command asks only at a terminal.")
]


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
    dry_run: DryRunOption = False,
    exact: ExactOption = False,
    yes: _YesOption = False,
    author: AuthorOption = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
) -> None:
    """Forbid erasing a person, a document, or anything of an entity."""
    from ledger.services.controls.matches import NOTHING_MATCHES
    from ledger.services.privacy.holds import check_hold, place_hold

    principal = administrator(author_or_login(author))
    with open_ledger(home) as ledger:
        resolved = check_hold(ledger, principal, entity, person=person, document=document, exact=exact)
        if dry_run:
            print_review(ledger, principal, resolved, as_json)
            return
        print_warnings(ledger, principal, resolved)
        if not resolved.subjects:
            whole = f"This hold covers every person and document of {resolved.target.entity!r}."
            _confirm(f"{whole} Its reason stays in the log permanently.", yes)
        result = place_hold(ledger, principal, entity, reason, person=person, document=document, exact=exact)
    if as_json:
        print_json({"hold": result.hold, "matched": result.known})
    elif result.known:
        typer.echo(f"Hold {result.hold} is in force.")
    else:
        typer.echo(f"Hold {result.hold} is recorded. {NOTHING_MATCHES}, so it protects nothing so far.")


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
            help="Why they are erased. Required, except with --resume or --dry-run. "
            "The reason is erased with them.",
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
    dry_run: DryRunOption = False,
    exact: ExactOption = False,
    yes: _YesOption = False,
    author: AuthorOption = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
) -> None:
    """Purge a person's or document's state, destroy the link to their id permanently, and print a receipt."""
    from cacheledger_app.cli.output import print_report
    from ledger.reports.catalogue.runner import run_report
    from ledger.services.privacy import erasure
    from ledger.services.review import lost_notes_warning

    principal = administrator(author_or_login(author))
    with open_ledger(home) as ledger:
        if resume is None and entity is not None:
            resolved = erasure.check_erasure(
                ledger, principal, entity, person=person, document=document, exact=exact
            )
            if dry_run:
                print_review(ledger, principal, resolved, as_json, erasure=True)
                return
            print_warnings(ledger, principal, resolved)
            for warning in lost_notes_warning(ledger, principal, resolved):
                _confirm(warning, yes)
            result = erasure.erase(
                ledger, principal, entity, reason, person=person, document=document, wait_s=wait, exact=exact
            )
        elif resume is not None and not dry_run and (entity, person, document) == (None, None, None):
            result = erasure.finish_erasure(ledger, principal, resume, wait_s=wait)
        else:
            raise BadInput("give --entity with --person or --document, or else --resume ID alone")
        warn_if_unpublished(result.publish_error)
        receipt = run_report(ledger, principal, "receipt", erasure=result.erasure)
    print_report(receipt, as_json=as_json)


def _confirm(warning: str, yes: bool) -> None:
    """Warns, and at a terminal asks. A script has nobody to answer, so it goes on."""
    typer.echo(f"cacheledger: {warning}", err=True)
    if not yes and _is_interactive() and not typer.confirm("Go on?", err=True):
        raise BadInput("cancelled, and nothing was changed")


def _is_interactive() -> bool:
    return sys.stdin is not None and sys.stdin.isatty() and sys.stderr.isatty()
