"""`cacheledger init`, which can also set up teams, their API keys and a price in one step."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cacheledger.core.errors import BadInput
from cacheledger_app.cli.commands.controls import warn_if_unpublished
from cacheledger_app.cli.options import AuthorOption, HomeOption, author_or_login, open_ledger
from ledger.access import SYSTEM, Principal, administrator
from ledger.services import starter_policy

if TYPE_CHECKING:
    from ledger.ledger import Ledger


def init(
    policy: Annotated[
        Path, typer.Option(metavar="FILE", help="Where to write a starter policy, if none is applied yet.")
    ] = Path("policy.toml"),
    team: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="Make this team an entity of the starter policy, apply the policy, and print an API key for "
            "the team. Repeat it for each team.",
        ),
    ] = None,
    jurisdiction: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Where the teams, the engine and the ledger are. Needs --team."),
    ] = None,
    rate: Annotated[
        tuple[str, str, str, str, str] | None,
        typer.Option(
            metavar="MODEL CURRENCY INPUT CACHED OUTPUT",
            help="Your prices for a million input, cached and output tokens of the model that you serve.",
        ),
    ] = None,
    author: AuthorOption = None,
    home: HomeOption = None,
) -> None:
    """Create the ledger, its keys and a commented starter policy. It is safe to run again."""
    from ingest.importers.sheets.rates import rate_from_options
    from ledger.services.keys import init_ledger
    from ledger.services.sheets import load_rates
    from ledger.services.teams import checked_names
    from ledger.services.transaction import validate_author

    if jurisdiction is not None and not team:
        raise BadInput("--jurisdiction needs --team")
    teams = checked_names("--team", team or [])
    if jurisdiction is not None:
        [jurisdiction] = checked_names("--jurisdiction", [jurisdiction])
    rates = rate_from_options(*rate) if rate else None
    principal = administrator(validate_author(author_or_login(author))) if teams or rates else SYSTEM
    where = f" --home {shlex.quote(str(home))}" if home else ""
    with open_ledger(home) as ledger:
        has_policy = init_ledger(ledger, SYSTEM).has_policy
        typer.echo(
            f"{ledger.database.name} is up to date, and the keys are in {ledger.home.folder / 'keys'}."
        )
        if teams:
            _set_up_teams(ledger, principal, teams, jurisdiction, policy)
        elif not has_policy:
            wrote = _write_new(policy, starter_policy.example_policy())
            done = f"Wrote {policy}. Edit it" if wrote else f"Kept {policy}. Check it"
            typer.echo(f"{done}, then run: cacheledger policy apply {shlex.quote(str(policy))}{where}")
        if rates:
            load_rates(ledger, principal, rates)
            typer.echo("Loaded your prices.")
        elif teams:
            typer.echo("No price is set, so costs are unknown until you run `cacheledger rates load`.")
    if teams:
        at_home = f"CACHELEDGER_HOME={shlex.quote(str(ledger.home.folder))} " if home else ""
        typer.echo(f"Start SGLang or vLLM with {at_home}CACHELEDGER_ENGINE={starter_policy.ENGINE}.")
        typer.echo(f"Then run: cacheledger dashboard --consume{where}")


def _set_up_teams(
    ledger: "Ledger", principal: Principal, teams: list[str], jurisdiction: str | None, path: Path
) -> None:
    from ledger.services.teams import check_first_policy, set_up_teams

    text = starter_policy.policy_for_teams(teams, jurisdiction)
    check_first_policy(ledger, principal, text)
    if not _write_new(path, text):
        raise BadInput(f"{path} exists, and --team writes a new policy; name another file with --policy")
    keys, publish_error = set_up_teams(ledger, principal, text, str(path)), None
    typer.echo(f"Wrote and applied {path}. Keep each team's API key now, since it cannot be shown again:")
    width = max(map(len, teams))
    for team, created in keys:
        typer.echo(f"  {team:{width}}  {created.key}")
        publish_error = created.publish_error
    warn_if_unpublished(publish_error)


def _write_new(path: Path, text: str) -> bool:
    """Returns False, and writes nothing, if the file exists."""
    if path.is_dir():
        raise BadInput(f"{path} is a folder; give --policy the name of a file")
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        return False
    except OSError as error:
        raise BadInput(f"cannot write {path}: {error.strerror}; name another file with --policy") from None
    return True
