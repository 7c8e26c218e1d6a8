"""Commands about one person or document (extract, hold, erase), and the provenance audit."""

from typing import TYPE_CHECKING, Annotated

import typer

from cacheledger.core.errors import BadInput
from cacheledger.core.times import Period
from cacheledger_app.cli.commands import report
from cacheledger_app.cli.commands.controls import publish_if_able
from cacheledger_app.cli.options import (
    AuthorOption,
    CsvOption,
    DocumentOption,
    EntityOption,
    FromOption,
    HomeOption,
    JsonOption,
    MonthOption,
    PageOption,
    PageSizeOption,
    PdfOption,
    PersonOption,
    ReasonOption,
    TableOption,
    ToOption,
    ZoneOption,
    author_or_login,
    open_ledger,
    print_json,
)
from cacheledger_app.cli.reporting import (
    open_reader,
    output_report,
    parse_page,
    parse_period,
    validated_filters,
)
from ledger.access import EVERYONE

if TYPE_CHECKING:
    from cacheledger.core.controls import ControlTarget
    from ledger.ledger import Ledger

hold_app = typer.Typer(
    help="Legal holds, which forbid erasure. `report holds` lists them.", no_args_is_help=True
)

Entity = Annotated[str, typer.Option("--entity", help="Whose person or document it is.")]
_UNSEEN = "cacheledger: the ledger has not seen this id; check it and its letter case"


@hold_app.command()
def place(
    entity: Annotated[str, typer.Option("--entity", help="Alone, it holds all of this entity's.")],
    reason: ReasonOption,
    person: PersonOption = None,
    document: DocumentOption = None,
    author: AuthorOption = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
) -> None:
    """Forbid erasing a person, a document, or anything of an entity."""
    from ledger.services.privacy import holds
    from ledger.store import vault

    with open_ledger(home) as ledger:
        target = _target(ledger, entity, person, document)
        names = target.people + target.documents
        with ledger.database.reading() as connection:
            known = not names or bool(vault.by_pseudonym(connection, names))
        hold = holds.place_hold(ledger, target, author_or_login(author), reason)
    if not known:
        typer.echo(_UNSEEN, err=True)
    print_json({"hold": hold}) if as_json else typer.echo(f"Hold {hold} is in force.")


@hold_app.command()
def lift(
    hold: Annotated[int, typer.Argument(help="Its id, as `cacheledger report holds` shows.")],
    reason: ReasonOption,
    author: AuthorOption = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
) -> None:
    """End a hold."""
    from ledger.services.privacy import holds

    with open_ledger(home) as ledger:
        entry = holds.lift_hold(ledger, hold, author_or_login(author), reason)
    print_json({"hold": hold, "entry": entry}) if as_json else typer.echo(f"Hold {hold} is lifted.")


def erase(
    entity: Annotated[str | None, typer.Option("--entity", help="Whose person or document it is.")] = None,
    person: PersonOption = None,
    document: DocumentOption = None,
    reason: Annotated[
        str, typer.Option("--reason", help="Required, except to resume. Erased with them.")
    ] = "",
    resume: Annotated[
        int | None, typer.Option(metavar="ID", help="Finish an erasure that was cut short.")
    ] = None,
    wait: Annotated[
        int,
        typer.Option(min=0, max=86_400, metavar="SECONDS", help="Wait this long for engines, then go on."),
    ] = 30,
    author: AuthorOption = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
) -> None:
    """Purge a person's or a document's state, destroy their link for good, and print the receipt."""
    from cacheledger_app.cli.output import print_report
    from ledger.analytics.reader import LedgerReader
    from ledger.reports.compliance.erasures import receipt
    from ledger.services.privacy import erasure as erasing

    with open_ledger(home) as ledger:
        who = author_or_login(author)
        if resume is None and entity is not None:
            erasure = erasing.request_erasure(ledger, _target(ledger, entity, person, document), who, reason)
        elif resume is not None and entity is person is document is None:
            erasure = resume
        else:
            raise BadInput("give --entity with --person or --document, or else --resume ID alone")
        publish_if_able(ledger)
        erasing.finish_erasure(ledger, erasure, who, wait)
        publish_if_able(ledger)  # Without the switches that named them.
        with LedgerReader(ledger, EVERYONE) as reader:
            issued = receipt(reader, erasure)
    print_report(issued, as_json=as_json)
    if not issued.value("found"):
        typer.echo(_UNSEEN, err=True)


@report.app.command("receipt")
def show_receipt(
    erasure: Annotated[int, typer.Argument(help="Its id, as `cacheledger report erasures` shows.")],
    table: TableOption = None,
    as_json: JsonOption = False,
    as_csv: CsvOption = False,
    pdf: PdfOption = None,
    home: HomeOption = None,
) -> None:
    """An erasure's receipt, with what the engines say now."""
    from ledger.reports.compliance.erasures import receipt

    with open_reader(home) as reader:
        issued = receipt(reader, erasure)
    output_report(issued, reader, "UTC", table, as_json, as_csv, pdf)


@report.app.command()
def extract(
    entity: Entity,
    person: Annotated[str, typer.Option("--person", help="The id that the application gives them.")],
    start: FromOption = None,
    end: ToOption = None,
    month: MonthOption = None,
    zone: ZoneOption = "UTC",
    page: PageOption = 1,
    page_size: PageSizeOption = None,
    author: AuthorOption = None,
    table: TableOption = None,
    as_json: JsonOption = False,
    as_csv: CsvOption = False,
    pdf: PdfOption = None,
    home: HomeOption = None,
) -> None:
    """What is held about one person, naming no other. The look-up is recorded."""
    from ledger.reports.compliance import extract as reports
    from ledger.services.privacy.lookups import look_up_handles

    period, rows = parse_period(start, end, month, zone), parse_page(page, page_size, whole=True)
    with open_reader(home) as reader:
        filters = validated_filters(reader, period, [entity.strip()])
        who = author_or_login(author)
        handles = look_up_handles(reader.ledger, "person", entity, person, author=who, purpose="extract")
        answer = reports.extract(reader, handles, filters, rows)
    if (as_csv or pdf) and not handles:
        typer.echo(answer.notes[0], err=True)
    output_report(answer, reader, zone, table, as_json, as_csv, pdf)


@report.app.command()
def provenance(
    seed: Annotated[int, typer.Option(min=0, help="The same seed draws the same sample.")] = 1,
    size: Annotated[int, typer.Option(help="How many requests to sample.")] = 50,
    start: FromOption = None,
    end: ToOption = None,
    month: MonthOption = None,
    zone: ZoneOption = "UTC",
    entity: EntityOption = None,
    table: TableOption = None,
    as_json: JsonOption = False,
    as_csv: CsvOption = False,
    pdf: PdfOption = None,
    home: HomeOption = None,
) -> None:
    """A seeded sample of requests, each reconstructed end to end, with the share that could not be."""
    from ledger.reports.compliance import provenance as reports

    period = parse_period(start, end, month, zone)
    with open_reader(home) as reader:
        audited = reports.provenance_audit(reader, validated_filters(reader, period, entity), seed, size)
    output_report(audited, reader, zone, table, as_json, as_csv, pdf)


def _target(ledger: "Ledger", entity: str, person: str | None, document: str | None) -> "ControlTarget":
    """Refuses an unknown entity, since a typo would hold or erase nobody."""
    from ledger.analytics.reader import LedgerReader
    from ledger.services.controls.targets import TargetSelection, resolve_target

    with LedgerReader(ledger, EVERYONE) as reader:
        validated_filters(reader, Period(), [entity := entity.strip()])
    return resolve_target(
        ledger,
        TargetSelection(
            entity=entity, person=person and person.strip(), document=document and document.strip()
        ),
    )
