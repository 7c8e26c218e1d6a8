"""`cacheledger report`: the same reports that the dashboards draw."""

import typer

from cacheledger_app.cli import report_commands
from cacheledger_app.cli.reporting import (
    report_command,
)
from ledger.reports.catalogue import all_reports

app = typer.Typer(no_args_is_help=True, help="Answer a question from the ledger, with its coverage.")


def _add(name: str, target: str, about: str, *, paged: bool = False) -> None:
    if name not in all_reports():
        app.command(name, help=about)(report_command(target, paged=paged))


_add("costs", "finance.cost_ledger:cost_ledger", "What each request and its segments cost.", paged=True)
_add("value", "finance.value:caching_value", "Whether caching pays, by route.")


for definition in all_reports().values():
    if definition.in_report_group:
        app.command(definition.name)(report_commands.report_command(definition.name))
