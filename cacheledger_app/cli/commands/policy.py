"""Commands that check, try, apply, approve and show policies."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cacheledger.files import read_text
from cacheledger_app.cli.commands.controls import warn_if_unpublished
from cacheledger_app.cli.options import (
    AuthorOption,
    HomeOption,
    JsonOption,
    ReasonOption,
    author_or_login,
    open_ledger,
    print_json,
)
from cacheledger_app.cli.report_commands import ReportInvocation, report_command
from ledger.access import administrator

if TYPE_CHECKING:
    from ledger.services.policies import ApplyPolicyResult

app = typer.Typer(help="Check, try, apply, approve and show policies.", no_args_is_help=True)

FileArgument = Annotated[Path, typer.Argument(help="The policy file, in TOML.")]
_ProposalArgument = Annotated[int, typer.Argument(metavar="ID", help="The id, from `policy proposals`.")]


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
    invocation.arguments |= {"draft": draft.policy, "draft_name": file.name}
    invocation.output(invocation.run())


app.command("dry-run")(report_command("policy-dry-run", _dry_run))
app.command("history")(report_command("policy-history"))
app.command("rules")(report_command("policy-rules"))
app.command("proposals")(report_command("policy-proposals"))


@app.command()
def apply(file: FileArgument, home: HomeOption = None, author: AuthorOption = None) -> None:
    """Record a policy as the next version. Entries already in the ledger keep their verdicts."""
    from ledger.services.policies import apply_policy, check_policy

    principal, text = administrator(author_or_login(author)), _read_policy_file(file)
    check_policy(principal, text, str(file))  # Before opening the ledger, which would create a home.
    with open_ledger(home) as ledger:
        result = apply_policy(ledger, principal, text, str(file))
    _print_applied(result)


def _print_applied(result: "ApplyPolicyResult") -> None:
    from cacheledger.core.times import format_instant

    warn_if_unpublished(result.publish_error)
    typer.echo(f"Policy version {result.version} holds from {format_instant(result.effective_ms)}.")
    unchanged = "" if result.is_new else " The file says the same, so nothing was recorded."
    typer.echo(f"It was applied at {format_instant(result.applied_ms)}.{unchanged}")
    if result.warning:
        typer.echo(f"cacheledger: {result.warning}", err=True)


@app.command()
def propose(
    file: FileArgument,
    reason: ReasonOption,
    based_on: Annotated[
        int | None,
        typer.Option(metavar="VERSION", help="The version that you edited. It must still be the newest."),
    ] = None,
    at_once: Annotated[
        bool, typer.Option("--at-once", help="Take effect on approval, whatever the file's date.")
    ] = False,
    home: HomeOption = None,
    author: AuthorOption = None,
) -> None:
    """Propose a policy for a second person's approval, and print what it would change."""
    from cacheledger_app.cli.output import print_lines
    from ledger.reports.catalogue.runner import run_report
    from ledger.services.policies import check_policy
    from ledger.services.policy_proposals import propose_policy

    principal, text = administrator(author_or_login(author)), _read_policy_file(file)
    check_policy(principal, text, str(file))
    with open_ledger(home) as ledger:
        proposal = propose_policy(
            ledger, principal, text, str(file), reason, based_on=based_on, at_once=at_once
        )
        typer.echo(f"Proposal {proposal} is waiting for another person's approval.")
        changes = run_report(ledger, principal, "policy-proposals", proposal=proposal).table("changed_rules")
    print_lines(*(f"  {row['change']}: {row['rule']}" for row in changes.rows))


@app.command()
def approve(proposal: _ProposalArgument, home: HomeOption = None, author: AuthorOption = None) -> None:
    """Approve another person's proposal, which records it as the next version."""
    from ledger.services.policy_proposals import approve_proposal

    with open_ledger(home) as ledger:
        result = approve_proposal(ledger, administrator(author_or_login(author)), proposal)
    _print_applied(result)


@app.command()
def reject(
    proposal: _ProposalArgument, reason: ReasonOption, home: HomeOption = None, author: AuthorOption = None
) -> None:
    """Reject another person's proposal."""
    from ledger.services.policy_proposals import reject_proposal

    with open_ledger(home) as ledger:
        reject_proposal(ledger, administrator(author_or_login(author)), proposal, reason)
    typer.echo(f"Proposal {proposal} is rejected.")


@app.command()
def withdraw(
    proposal: _ProposalArgument, reason: ReasonOption, home: HomeOption = None, author: AuthorOption = None
) -> None:
    """Withdraw a proposal of your own."""
    from ledger.services.policy_proposals import withdraw_proposal

    with open_ledger(home) as ledger:
        withdraw_proposal(ledger, administrator(author_or_login(author)), proposal, reason)
    typer.echo(f"Proposal {proposal} is withdrawn.")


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
