"""`cacheledger report`: the same reports that the dashboards draw."""

import typer

from cacheledger_app.cli.report_commands import report_command
from ledger.reports.catalogue import all_reports

app = typer.Typer(no_args_is_help=True, help="Answer a question from the ledger, with its coverage.")

for definition in all_reports().values():
    if definition.in_report_group:
        app.command(definition.name)(report_command(definition.name))
