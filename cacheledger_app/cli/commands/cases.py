"""Commands that work through cases, and find the scope of an incident."""

from datetime import date
from typing import TYPE_CHECKING, Annotated

import typer

from cacheledger.core.errors import BadInput
from cacheledger_app.cli.options import (
    AuthorOption,
    HomeOption,
    author_or_login,
)
from cacheledger_app.cli.report_commands import report_command
from cacheledger_app.cli.reporting import (
    open_reader,
)
from ledger.access import administrator

if TYPE_CHECKING:
    from ledger.services.cases.grouping import Case

app = typer.Typer(help="Findings grouped by cause, and what was done about each.", no_args_is_help=True)

CaseArgument = Annotated[str, typer.Argument(help="The case's id, from `case list`.")]
NoteOption = Annotated[
    str,
    typer.Option(
        "--note",
        help="A note that explains the action. It is erased if anyone whom the case concerns is erased.",
    ),
]


app.command("list")(report_command("cases"))
app.command("show")(report_command("case"))
incident = report_command("incident")


@app.command()
def comment(
    case: CaseArgument, note: NoteOption, author: AuthorOption = None, home: HomeOption = None
) -> None:
    """Add a note to the case. Its status does not change."""
    from ledger.services.cases.grouping import find_case
    from ledger.services.cases.workflow import comment_on_case

    with open_reader(home) as reader:
        found = find_case(reader, case)
        entry = comment_on_case(reader.ledger, administrator(author_or_login(author)), found, note)
    _print_outcome(found, "has the comment", entry)


@app.command()
def acknowledge(
    case: CaseArgument, note: NoteOption = "", author: AuthorOption = None, home: HomeOption = None
) -> None:
    """Record that the case has been seen. It still needs action, unless it is resolved or accepted."""
    from ledger.services.cases.grouping import find_case
    from ledger.services.cases.workflow import acknowledge_case, case_status

    with open_reader(home) as reader:
        found = find_case(reader, case)
        entry = acknowledge_case(reader.ledger, administrator(author_or_login(author)), found, note)
        status = case_status(reader.ledger, found)
    _print_outcome(found, "is acknowledged" if status == "acknowledged" else f"stays {status}", entry)


@app.command()
def assign(
    case: CaseArgument,
    assignee: Annotated[str, typer.Argument(help="The name of the person who will deal with the case.")],
    note: NoteOption = "",
    author: AuthorOption = None,
    home: HomeOption = None,
) -> None:
    """Record who deals with the case."""
    from ledger.services.cases.grouping import find_case
    from ledger.services.cases.workflow import assign_case

    with open_reader(home) as reader:
        found = find_case(reader, case)
        entry = assign_case(reader.ledger, administrator(author_or_login(author)), found, assignee, note)
    _print_outcome(found, f"is assigned to {assignee}", entry)


@app.command()
def accept(
    case: CaseArgument,
    until: Annotated[str, typer.Option(help="The last day of the acceptance, as 2026-07-31, in UTC.")],
    note: NoteOption,
    author: AuthorOption = None,
    home: HomeOption = None,
) -> None:
    """Accept the case's risk, including any new findings, until a given day."""
    from ledger.services.cases.grouping import find_case
    from ledger.services.cases.workflow import accept_case

    try:
        day = date.fromisoformat(until.strip())
    except ValueError:
        raise BadInput(f"{until!r} is not a date; write it as 2026-07-31") from None
    with open_reader(home) as reader:
        found = find_case(reader, case)
        entry = accept_case(reader.ledger, administrator(author_or_login(author)), found, day, note)
    _print_outcome(found, f"is accepted until {day}", entry)


@app.command()
def resolve(
    case: CaseArgument, note: NoteOption, author: AuthorOption = None, home: HomeOption = None
) -> None:
    """Close the case. A new finding reopens it."""
    from ledger.services.cases.grouping import find_case
    from ledger.services.cases.workflow import resolve_case

    with open_reader(home) as reader:
        found = find_case(reader, case)
        entry = resolve_case(reader.ledger, administrator(author_or_login(author)), found, note)
    _print_outcome(found, "is resolved", entry)


@app.command()
def reopen(
    case: CaseArgument, note: NoteOption, author: AuthorOption = None, home: HomeOption = None
) -> None:
    """Withdraw the case's resolution or acceptance."""
    from ledger.services.cases.grouping import find_case
    from ledger.services.cases.workflow import reopen_case

    with open_reader(home) as reader:
        found = find_case(reader, case)
        entry = reopen_case(reader.ledger, administrator(author_or_login(author)), found, note)
    _print_outcome(found, "is reopened", entry)


def _print_outcome(case: "Case", outcome: str, entry: int) -> None:
    from cacheledger_app.cli.output import print_lines

    print_lines(f"Case {case.key.id} {outcome} (admin entry {entry}).")
