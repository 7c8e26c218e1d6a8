"""Commands that close a month, print its statement, and reconcile the ledger with an engine's counters."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from cacheledger.core.errors import BadInput
from cacheledger_app.cli.options import AuthorOption, HomeOption, JsonOption, author_or_login, open_ledger
from cacheledger_app.cli.report_commands import ReportInvocation, report_command
from ledger.access import administrator
from ledger.reports.catalogue.topics.finance import CLOSING_ZONE, GPU_BILL, SHARING


def close(
    month: Annotated[str, typer.Argument(help="A month that has ended, such as 2026-07.")],
    zone: Annotated[str | None, typer.Option(help=CLOSING_ZONE.help)] = None,
    sharing: Annotated[str | None, typer.Option(help=SHARING.help)] = None,
    gpu_bill: Annotated[str | None, typer.Option(help=GPU_BILL.help)] = None,
    first: Annotated[
        bool, typer.Option("--first", help="Start with this month. Earlier traffic is never on a statement.")
    ] = False,
    trust_clock: Annotated[
        bool,
        typer.Option(
            "--trust-clock", help="Close even if the ledger's times disagree with this host's clock."
        ),
    ] = False,
    as_json: JsonOption = False,
    author: AuthorOption = None,
    home: HomeOption = None,
) -> None:
    """Close a month permanently. Review its draft first with `cacheledger statement`.

    Months close once, in order. Late events and new rates are corrected in the next month to close.
    """
    from cacheledger_app.cli.output import print_report
    from cacheledger_app.cli.progress import progress_bar
    from ledger.reports.catalogue.runner import run_report
    from ledger.services.closing.close import close_month
    from ledger.services.closing.options import parse_close_options

    options = parse_close_options(zone, sharing, gpu_bill)
    principal = administrator(author_or_login(author))
    with open_ledger(home) as ledger, progress_bar("Closing", None):
        closed = close_month(ledger, principal, month, options, first=first, trust_clock=trust_clock)
        report = run_report(ledger, principal, "statement", month=closed.month)
    if not as_json:
        report = replace(report, tables=[table for table in report.tables if table.key != "lines"])
    print_report(report, as_json=as_json, zone=closed.zone)


def _save_statements(invocation: ReportInvocation, path: Path) -> None:
    from cacheledger_app.cli.output import print_lines
    from cacheledger_app.cli.reporting import open_reader
    from ledger.reports.finance.statement_export import statements_zip
    from ledger.services.closing.options import parse_close_options

    given = invocation.arguments
    if given["focus"] or given["cost_centre"] is not None or invocation.writes_files:
        raise BadInput(
            "--zip holds every cost centre's PDF and CSV; leave out --focus, --cost-centre, --pdf and --xlsx"
        )
    options = parse_close_options(given["zone"], given["sharing"], given["gpu_bill"])
    with open_reader(invocation.home) as reader:
        report, content = statements_zip(reader, given["month"], given["entities"] or (), options)
    try:
        path.write_bytes(content)
    except OSError as error:
        raise BadInput(f"{path} cannot be written: {error.strerror}") from None
    print_lines(f"Wrote {path}.", err=True)
    if not (invocation.as_json or invocation.as_csv or invocation.table):
        report = replace(report, tables=[replace(report.table("cost_centres"), detail=False)])
    invocation.output(report)


def _print_statement(
    invocation: ReportInvocation,
    zip_file: Annotated[
        Path | None,
        typer.Option("--zip", help="Save every cost centre's statement, as PDF and CSV, in this ZIP file."),
    ] = None,
) -> None:
    from cacheledger_app.cli.output import coverage_lines, print_lines
    from ledger.reports.export import to_csv
    from ledger.reports.finance.statement_export import split_focus

    if zip_file:
        _save_statements(invocation, zip_file)
        return
    if not invocation.arguments["focus"]:
        invocation.output(invocation.run())
        return
    if invocation.as_json or invocation.as_csv or invocation.table:
        raise BadInput("--focus is a format of its own; leave out --json, --csv and --table")
    report, focus = split_focus(invocation.run())
    if invocation.writes_files:
        invocation.output(report)
    typer.echo(to_csv(focus).encode(), nl=False)
    print_lines(f"{report.title}.", *coverage_lines(report.coverage), err=True)
    if unpriced := report.value("unpriced_tokens"):
        print_lines(f"Left out: {unpriced:,} unpriced tokens, since FOCUS allows no unknown cost.", err=True)


def _print_bridge(
    invocation: ReportInvocation,
    metrics: Annotated[
        list[Path] | None,
        typer.Option(
            help="A server's /metrics saved at the period's end, in place of the numbers. Repeat it for each "
            "server, and for the last scrape before each restart."
        ),
    ] = None,
    before: Annotated[
        list[Path] | None,
        typer.Option(help="A server's /metrics saved at the period's start, if it was already running."),
    ] = None,
) -> None:
    from ingest.importers.engine_counters import read_counter_growth
    from ledger.reports.finance.bridge import EngineCounters

    if metrics or before:
        if not metrics or any(invocation.arguments[name] is not None for name in EngineCounters._fields):
            raise BadInput("give --metrics, with or without --before, or else the numbers")
        invocation.arguments |= read_counter_growth(before or [], metrics)
    invocation.output(invocation.run())


statement = report_command("statement", _print_statement)
bridge = report_command("bridge", _print_bridge)
