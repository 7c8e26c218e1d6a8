"""Commands that work through cases, and find the scope of an incident."""

from datetime import date
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cacheledger.core.errors import BadInput
from cacheledger_app.cli.options import (
    AuthorOption,
    CsvOption,
    FromOption,
    HomeOption,
    JsonOption,
    MonthOption,
    PageOption,
    PageSizeOption,
    PdfOption,
    TableOption,
    ToOption,
    ZoneOption,
    author_or_login,
)
from cacheledger_app.cli.reporting import (
    open_reader,
    output_report,
    parse_page,
    parse_period,
    report_command,
    validated_filters,
)

if TYPE_CHECKING:
    from ledger.services.cases.workflow import CaseVerb

app = typer.Typer(help="Findings grouped by cause, and what was done about each.", no_args_is_help=True)

CaseArgument = Annotated[str, typer.Argument(help="The case's id, from `case list`.")]
NoteOption = Annotated[str, typer.Option("--note", help="Sealed under the people whom the case concerns.")]


app.command("list", help="The cases with a finding in the period; those that need action first.")(
    report_command("compliance.cases:cases")
)


@app.command()
def show(
    case: CaseArgument,
    page: PageOption = 1,
    page_size: PageSizeOption = None,
    table: TableOption = None,
    as_json: JsonOption = False,
    as_csv: CsvOption = False,
    pdf: PdfOption = None,
    home: HomeOption = None,
) -> None:
    """One case, with its findings and its acts."""
    from ledger.reports.compliance.cases import case_detail

    with open_reader(home) as reader:
        answer = case_detail(reader, case, parse_page(page, page_size, whole=as_csv))
    output_report(answer, reader, "UTC", table, as_json, as_csv, pdf)


@app.command()
def acknowledge(
    case: CaseArgument, note: NoteOption = "", author: AuthorOption = None, home: HomeOption = None
) -> None:
    """Record that the case has been seen. It still needs action."""
    _act(home, case, "acknowledge", author, note, "is acknowledged")


@app.command()
def assign(
    case: CaseArgument,
    assignee: Annotated[str, typer.Argument(help="Who will deal with it.")],
    note: NoteOption = "",
    author: AuthorOption = None,
    home: HomeOption = None,
) -> None:
    """Record who deals with the case."""
    _act(home, case, "assign", author, note, f"is assigned to {assignee}", assignee=assignee)


@app.command()
def accept(
    case: CaseArgument,
    until: Annotated[str, typer.Option(help="The last day of the acceptance, in UTC.")],
    note: NoteOption,
    author: AuthorOption = None,
    home: HomeOption = None,
) -> None:
    """Accept the risk, new findings included, until a day."""
    try:
        day = date.fromisoformat(until.strip())
    except ValueError:
        raise BadInput(f"{until!r} is not a date; write it as 2026-07-31") from None
    _act(home, case, "accept", author, note, f"is accepted until {day}", until=day)


@app.command()
def resolve(
    case: CaseArgument, note: NoteOption, author: AuthorOption = None, home: HomeOption = None
) -> None:
    """Close the case. A new finding reopens it."""
    _act(home, case, "resolve", author, note, "is resolved")


def _act(
    home: Path | None,
    case_id: str,
    action: "CaseVerb",
    author: str | None,
    note: str,
    done: str,
    *,
    assignee: str = "",
    until: date | None = None,
) -> None:
    from cacheledger_app.cli.output import print_lines
    from ledger.services.cases.grouping import find_case
    from ledger.services.cases.workflow import update_case

    with open_reader(home) as reader:
        case = find_case(reader, case_id)
        entry = update_case(
            reader, case, action, author_or_login(author), note, assignee=assignee, until=until
        )
    print_lines(f"Case {case.key.id} {done} (admin entry {entry}).")


def incident(
    document: Annotated[str | None, typer.Option(help="A document's id, with --entity.")] = None,
    person: Annotated[str | None, typer.Option(help="A person's id, with --entity. Recorded.")] = None,
    request: Annotated[str | None, typer.Option(help="A request id, trace id or handle.")] = None,
    entity: Annotated[str | None, typer.Option(help="Whose person or document it is.")] = None,
    party: Annotated[
        list[str] | None, typer.Option(help="Only reuses that involve this entity; may be repeated.")
    ] = None,
    start: FromOption = None,
    end: ToOption = None,
    month: MonthOption = None,
    zone: ZoneOption = "UTC",
    page: PageOption = 1,
    page_size: PageSizeOption = None,
    table: TableOption = None,
    as_json: JsonOption = False,
    as_csv: CsvOption = False,
    pdf: PdfOption = None,
    author: AuthorOption = None,
    home: HomeOption = None,
) -> None:
    """Who else was served the state of a document, a person or a request, where and when."""
    from ledger.reports.compliance.incident import find_subject, incident_scope

    given = {"document": document, "person": person, "request": request}
    named = [(kind, name) for kind, name in given.items() if name is not None]
    if len(named) != 1:
        raise BadInput("give one of --document, --person and --request")
    if request is None and not entity:
        raise BadInput(f"give --entity too: a {named[0][0]}'s id is only unique within its entity")
    period, chosen = parse_period(start, end, month, zone), parse_page(page, page_size, whole=as_csv)
    with open_reader(home) as reader:
        filters = validated_filters(reader, period, party)
        validated_filters(reader, period, [entity] if entity else None)
        subject = find_subject(reader, *named[0], entity or "", author_or_login(author))
        answer = incident_scope(reader, subject, filters, chosen)
    if (as_csv or pdf) and not subject.handles:
        typer.echo(answer.notes[0], err=True)
    output_report(answer, reader, zone, table, as_json, as_csv, pdf)
