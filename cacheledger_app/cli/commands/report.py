"""`cacheledger report`: the same reports that the dashboards draw."""

from typing import Annotated

import typer

from cacheledger_app.cli import report_commands
from cacheledger_app.cli.options import (
    CsvOption,
    EntityOption,
    FromOption,
    HomeOption,
    JsonOption,
    MonthOption,
    PageOption,
    PageSizeOption,
    ToOption,
    ZoneOption,
)
from cacheledger_app.cli.reporting import (
    open_reader,
    parse_page,
    parse_period,
    report_command,
    validated_filters,
)
from ledger.reports.catalogue import all_reports

app = typer.Typer(no_args_is_help=True, help="Answer a question from the ledger, with its coverage.")


def _add(name: str, target: str, about: str, *, paged: bool = False) -> None:
    if name not in all_reports():
        app.command(name, help=about)(report_command(target, paged=paged))


_add("holds", "compliance.erasures:holds", "The legal holds, in force and lifted.")
_add("erasures", "compliance.erasures:erasures", "Each erasure, and each look-up of a person.")
_add("costs", "finance.cost_ledger:cost_ledger", "What each request and its segments cost.", paged=True)
_add("value", "finance.value:caching_value", "Whether caching pays, by route.")


@app.command()
def audit(
    log: Annotated[str | None, typer.Option(help="By default the first that holds events.")] = None,
    entry: Annotated[
        int | None, typer.Option(help="Verify this one entry; exits 1 if it is not proved.")
    ] = None,
    start: FromOption = None,
    end: ToOption = None,
    month: MonthOption = None,
    zone: ZoneOption = "UTC",
    entity: EntityOption = None,
    page: PageOption = 1,
    page_size: PageSizeOption = None,
    as_json: JsonOption = False,
    as_csv: CsvOption = False,
    home: HomeOption = None,
) -> None:
    """A log's entries in words, newest first."""
    from cacheledger_app.cli.output import print_report
    from ledger.reports.compliance import audit as trail

    period = parse_period(start, end, month, zone)
    with open_reader(home) as reader:
        if entry is None:
            report = trail.audit_trail(
                reader,
                validated_filters(reader, period, entity),
                parse_page(page, page_size, whole=as_csv),
                log,
            )
        else:
            report = trail.verify_entry(reader, log, entry)
    print_report(report, as_json=as_json, as_csv=as_csv, zone=zone)
    if entry is not None and not report.value("verified"):
        raise typer.Exit(1)


for definition in all_reports().values():
    if definition.in_report_group:
        app.command(definition.name)(report_commands.report_command(definition.name))
