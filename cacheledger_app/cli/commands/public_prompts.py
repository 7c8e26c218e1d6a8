"""Commands that approve, list and remove the prompts whose cached state every entity may share."""

from pathlib import Path
from typing import Annotated

import typer

from cacheledger.files import read_text
from cacheledger_app.cli.commands.controls import WaitOption, print_control, warn_if_unpublished
from cacheledger_app.cli.options import AuthorOption, HomeOption, JsonOption, author_or_login, open_ledger
from cacheledger_app.cli.report_commands import report_command
from ledger.access import administrator

app = typer.Typer(help="Approve the prompts and tool sets that every entity may share.", no_args_is_help=True)

_ReasonOption = Annotated[str | None, typer.Option("--reason", help="Why. It is recorded in the admin log.")]


@app.command()
def add(
    file: Annotated[
        Path,
        typer.Argument(help='A UTF-8 text, or JSON with a list of tools, alone or under the key "tools".'),
    ],
    name: Annotated[
        str | None, typer.Option(help="Its name in the list. By default, the file's name without its suffix.")
    ] = None,
    reason: _ReasonOption = None,
    author: AuthorOption = None,
    wait: WaitOption = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
) -> None:
    """Approve a text or a tool set. A message that begins with the text is public exactly that far.

    Only its name, digest and length are recorded, so keep the file.
    """
    from cacheledger_app.cli.output import print_lines
    from ledger.services.public_prompts import MAX_PROMPT_BYTES, approve_public_prompt

    principal, content = administrator(author_or_login(author)), read_text(file, MAX_PROMPT_BYTES)
    with open_ledger(home) as ledger:
        approval = approve_public_prompt(
            ledger, principal, file.stem if name is None else name, content, reason
        )
        if not approval.new:
            print_lines(
                f"It is already approved, as {approval.action.name!r}. Nothing was recorded.", err=True
            )
        warn_if_unpublished(approval.publish_error)
        print_control(ledger, principal, approval.entry, wait, as_json)


app.command("list")(report_command("public-prompts"))


@app.command()
def remove(
    prompt: Annotated[str, typer.Argument(metavar="NAME", help="The prompt's name or id, from the list.")],
    reason: _ReasonOption = None,
    author: AuthorOption = None,
    wait: WaitOption = None,
    as_json: JsonOption = False,
    home: HomeOption = None,
) -> None:
    """End an approval, so that the text or tool set is private again."""
    from ledger.services.public_prompts import remove_public_prompt

    principal = administrator(author_or_login(author))
    with open_ledger(home) as ledger:
        result = remove_public_prompt(ledger, principal, prompt, reason)
        warn_if_unpublished(result.publish_error)
        print_control(ledger, principal, result.entry, wait, as_json)
