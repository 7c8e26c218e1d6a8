"""The `cacheledger` command: which commands there are, and the exit status of each kind of error."""

import os
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperGroup

from cacheledger.core.errors import BadInput, CheckFailed, Unavailable
from cacheledger_app.cli.commands import (
    accounts,
    api,
    api_keys,
    archive,
    backups,
    budgets,
    cases,
    closing,
    consume,
    contract,
    controls,
    costs,
    dashboard,
    demo,
    doctor,
    evidence,
    imports,
    init,
    keys,
    lineage,
    policy,
    privacy,
    probe,
    proofs,
    public_prompts,
    query,
    rates,
    replay,
    report,
    retire,
    usage,
    verify,
    what_if,
)
from cacheledger_app.cli.terminal import escape_unprintable


class _RootGroup(TyperGroup):
    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        _use_full_short_help(self)

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except (BadInput, CheckFailed, Unavailable) as error:
            _fail(str(error), 2 if isinstance(error, BadInput) else 1)
        except OSError as error:
            if error.filename is None:  # Such as a closed pipe, which is not ours to report.
                raise
            _fail(f"{error.filename}: {error.strerror}", 1)
        except (KeyboardInterrupt, RuntimeError) as error:
            if isinstance(error, RuntimeError) and str(error) != "Query interrupted":  # DuckDB's Ctrl-C.
                raise
            _fail("interrupted; what was recorded stays recorded, and the command can be run again", 130)


def _fail(message: str, status: int) -> NoReturn:
    typer.echo(f"cacheledger: {escape_unprintable(message)}", err=True)
    raise typer.Exit(status) from None


def _use_full_short_help(group: TyperGroup) -> None:
    """A list of commands would otherwise cut each one's first sentence at the end of the line."""
    for each in group.commands.values():
        each.short_help = each.get_short_help_str(limit=1000)
        if isinstance(each, TyperGroup):
            _use_full_short_help(each)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"cacheledger {version('cacheledger')}")
        raise typer.Exit


app = typer.Typer(
    cls=_RootGroup,
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


@app.callback()
def _root_options(
    home: Annotated[
        Path | None,
        typer.Option(help="The home folder. By default CACHELEDGER_HOME, or else ~/.cacheledger."),
    ] = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Whose cached LLM state served whom, where it sat, and who pays."""
    if home:
        os.environ["CACHELEDGER_HOME"] = str(home)


for command in (
    demo.demo,
    replay.replay,
    what_if.what_if,
    init.init,
    consume.consume,
    dashboard.dashboard,
    api.api,
    doctor.doctor,
    lineage.lineage,
    cases.incident,
    query.query,
    controls.controls,
    controls.purge,
    controls.flush,
    controls.revalidate,
    retire.retire,
    privacy.erase,
    closing.close,
    closing.statement,
    closing.bridge,
    imports.reconcile,
    evidence.pack,
    evidence.deposit,
    verify.verify,
    proofs.key,
    proofs.checkpoint,
    proofs.entry,
    proofs.prove,
    consume.rebuild,
    archive.archive,
    backups.backup,
    backups.restore,
):
    app.command()(command)
app.add_typer(report.app, name="report")
app.add_typer(cases.app, name="case")
app.add_typer(policy.app, name="policy")
app.add_typer(api_keys.app, name="api-keys")
app.add_typer(api.tokens_app, name="api-tokens")
app.add_typer(public_prompts.app, name="public-prompts")
app.add_typer(contract.app, name="contract")
app.add_typer(probe.app, name="probe")
app.add_typer(controls.switch_app, name="switch")
app.add_typer(privacy.hold_app, name="hold")
app.add_typer(rates.app, name="rates")
app.add_typer(costs.owners_app, name="owners")
app.add_typer(accounts.app, name="accounts")
app.add_typer(costs.calculate_app, name="calculate")
app.add_typer(budgets.app, name="budgets")
usage.app.command("list")(imports.list_imports)
usage.app.command()(imports.void)
usage.app.command()(imports.move)
app.add_typer(usage.app, name="import")
app.add_typer(keys.app, name="keys")
app.add_typer(consume.dead_letters_app, name="set-aside")


def main() -> None:
    app(prog_name="cacheledger")
