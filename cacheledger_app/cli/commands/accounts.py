"""`cacheledger accounts`."""

from pathlib import Path
from typing import Annotated

import typer

from cacheledger_app.cli.commands.rates import print_load_result
from cacheledger_app.cli.options import AuthorOption, HomeOption, author_or_login, open_ledger
from cacheledger_app.cli.report_commands import report_command
from ledger.access import administrator

app = typer.Typer(
    help="Load and list who pays for each key, project or workspace at a provider.", no_args_is_help=True
)


@app.command()
def load(
    file: Annotated[Path, typer.Argument(help="A CSV or xlsx file.")],
    home: HomeOption = None,
    author: AuthorOption = None,
) -> None:
    """Load a sheet of accounts, for the owners of later imports. If any row is wrong, nothing is loaded.

    A row replaces the one with the same provider, account and date. Other rows stay. The columns are:

    account (required): an id as `import usage --dry-run` lists it. The narrowest wins: a key, then a
    project, workspace or team, then an organisation.

    entity (required), project: who pays, by id or by name in the policy.

    provider: such as openai or litellm; by default any.

    from, time zone: when the row takes effect; by default always, and UTC.
    """
    from ingest.importers.sheets.accounts import read_accounts
    from ledger.services.accounts import load_accounts

    sheet = read_accounts(file)
    with open_ledger(home) as ledger:
        result = load_accounts(ledger, administrator(author_or_login(author)), sheet)
    print_load_result("Rows", result)


app.command("list")(report_command("account-list"))
