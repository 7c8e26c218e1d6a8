"""`cacheledger contract`: each route's cache contract, and what a release changed in it."""

import typer

from cacheledger_app.cli.report_commands import report_command

app = typer.Typer(no_args_is_help=True, help="Show and compare the cache contracts that engines reported.")
app.command("show")(report_command("contracts"))
app.command("compare")(report_command("release-comparison"))
