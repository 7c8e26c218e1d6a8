"""Commands that check, try, apply and show policies."""

from pathlib import Path
from typing import Annotated

import typer

from cacheledger.files import read_text
from cacheledger_app.cli.commands.controls import warn_if_unpublished
from cacheledger_app.cli.options import (
    AuthorOption,
    HomeOption,
    JsonOption,
    author_or_login,
    open_ledger,
    print_json,
)
from cacheledger_app.cli.report_commands import ReportInvocation, report_command
from ledger.access import administrator

app = typer.Typer(help="Check, try, apply and show policies.", no_args_is_help=True)

FileArgument = Annotated[Path, typer.Argument(help="The policy file, in TOML.")]


def _read_policy_file(file: Path) -> str:
    from cacheledger.core.policy.parser import MAX_POLICY_BYTES

    return read_text(file, MAX_POLICY_BYTES)


@app.command()
def check(file: FileArgument, as_json: JsonOption = False) -> None:
    """Read a policy and say what is wrong with it, without applying it."""
    from cacheledger.core.times import format_instant
    from ledger.services.policies import check_policy

    policy, effective_ms = check_policy(administrator("command line"), _read_policy_file(file), str(file))
    effective = format_instant(effective_ms)
    counts = {name: len(getattr(policy, name)) for name in ("entities", "engines", "transfers", "sharing")}
    if as_json:
        print_json({"effective": effective, **counts})
    else:
        typer.echo(f"Valid, from {effective}. " + ", ".join(f"{name}: {n}" for name, n in counts.items()))


def _dry_run(invocation: ReportInvocation, file: FileArgument) -> None:
    from ledger.services.policies import check_policy

    draft = check_policy(invocation.principal, _read_policy_file(file), str(file))
    invocation.arguments["draft"] = draft.policy
    invocation.output(invocation.run())


app.command("dry-run")(report_command("policy-dry-run", _dry_run))
app.command("history")(report_command("policy-history"))


@app.command()
def apply(file: FileArgument, home: HomeOption = None, author: AuthorOption = None) -> None:
    """Record a policy as the next version. Entries already in the ledger keep their verdicts."""
    from cacheledger.core.times import format_instant
    from ledger.services.policies import apply_policy, check_policy

    principal, text = administrator(author_or_login(author)), _read_policy_file(file)
    check_policy(principal, text, str(file))  # Before opening the ledger, which would create a home.
    with open_ledger(home) as ledger:
        result = apply_policy(ledger, principal, text, str(file))
    warn_if_unpublished(result.publish_error)
    typer.echo(f"Policy version {result.version} holds from {format_instant(result.effective_ms)}.")
    unchanged = "" if result.is_new else " The file says the same, so nothing was recorded."
    typer.echo(f"It was applied at {format_instant(result.applied_ms)}.{unchanged}")
    if result.warning:
        typer.echo(f"cacheledger: {result.warning}", err=True)


@app.command()
def show(
    version: Annotated[
        int | None,
        typer.Argument(help="The version's number, from `policy history`. By default, the one in force now."),
    ] = None,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print a version of the policy as it was applied."""
    from cacheledger.core.times import format_instant
    from ledger.services.policies import read_policy

    with open_ledger(home) as ledger:
        stored = read_policy(ledger, administrator("command line"), version)
    if as_json:
        times = {
            "effective": format_instant(stored.effective_ms),
            "applied": format_instant(stored.applied_ms),
        }
        print_json({"version": stored.version, **times, "author": stored.author, "text": stored.text})
    else:
        typer.echo(stored.text, nl=False)
