"""Commands that check, try, apply and show policies."""

from pathlib import Path
from typing import Annotated

import typer

from cacheledger.core.errors import BadInput
from cacheledger.files import read_text
from cacheledger_app.cli.commands.controls import publish_if_able
from cacheledger_app.cli.options import (
    AuthorOption,
    CsvOption,
    EntityOption,
    FromOption,
    HomeOption,
    JsonOption,
    MonthOption,
    PdfOption,
    TableOption,
    ToOption,
    ZoneOption,
    author_or_login,
    open_ledger,
    print_json,
)
from cacheledger_app.cli.reporting import open_reader, output_report, parse_period, validated_filters

app = typer.Typer(help="Check, try, apply and show policies.", no_args_is_help=True)

FileArgument = Annotated[Path, typer.Argument(help="A policy in TOML.")]


def read_policy(file: Path) -> str:
    from cacheledger.core.policy.parser import MAX_POLICY_BYTES, parse_policy

    text = read_text(file, MAX_POLICY_BYTES)
    parse_policy(text, str(file))
    return text


@app.command()
def check(file: FileArgument, as_json: JsonOption = False) -> None:
    """Read a policy and say what is wrong with it, without applying it."""
    from cacheledger.core.policy.parser import parse_policy
    from cacheledger.core.times import format_instant

    policy, effective = parse_policy(read_policy(file))
    counts = {name: len(getattr(policy, name)) for name in ("entities", "engines", "transfers", "sharing")}
    if as_json:
        print_json({"effective": format_instant(effective), **counts})
    else:
        typer.echo(
            f"Valid, from {format_instant(effective)}. "
            + ", ".join(f"{name}: {n}" for name, n in counts.items())
        )


@app.command("dry-run")
def dry_run(
    file: FileArgument,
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
    """Judge a past period under a draft, and show the findings gained and lost. Nothing is recorded."""
    from cacheledger.core.policy.parser import parse_policy
    from ledger.reports.compliance.dry_run import dry_run as judged

    draft, period = parse_policy(read_policy(file))[0], parse_period(start, end, month, zone)
    with open_reader(home) as reader:
        answer = judged(reader, draft, validated_filters(reader, period, entity))
    output_report(answer, reader, zone, table, as_json, as_csv, pdf)


@app.command()
def history(as_json: JsonOption = False, as_csv: CsvOption = False, home: HomeOption = None) -> None:
    """List every version, with its author and the time from which it held."""
    from cacheledger_app.cli import output
    from ledger.reports.compliance.dry_run import policy_history

    with open_reader(home) as reader:
        output.print_report(policy_history(reader), as_json=as_json, as_csv=as_csv)


@app.command()
def apply(file: FileArgument, home: HomeOption = None, author: AuthorOption = None) -> None:
    """Record a policy as the next version. Entries already in the ledger keep their verdicts."""
    from cacheledger.core.times import format_instant

    text = read_policy(file)
    with open_ledger(home) as ledger:
        applied = ledger.apply_policy(text, str(file), author_or_login(author))
        publish_if_able(ledger)
    typer.echo(f"Policy version {applied.version} holds from {format_instant(applied.effective)}.")


@app.command()
def show(
    version: Annotated[int | None, typer.Argument(help="By default, the one in force now.")] = None,
    home: HomeOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print a version of the policy as it was applied."""
    from cacheledger.clock import now_ms
    from cacheledger.core.entries import PolicyApplied
    from cacheledger.core.times import format_instant

    with open_ledger(home) as ledger:
        wanted = ledger.policies().at(now_ms()).version if version is None else version
        found = next(
            (each for each in ledger.admin_actions(PolicyApplied) if each.act.version == wanted), None
        )
    if found is None:
        raise BadInput(
            f"there is no policy version {version}"
            if version is not None
            else "no policy is in force; see `policy apply`"
        )
    if as_json:
        times = {"effective": format_instant(found.act.effective), "applied": format_instant(found.at)}
        print_json({"version": wanted, **times, "author": found.author, "text": found.act.text})
    else:
        typer.echo(found.act.text, nl=False)
