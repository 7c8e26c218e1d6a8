"""Commands that close a month, print its statements, and bridge the ledger to an engine's counters."""

from pathlib import Path
from typing import Annotated

import typer

from cacheledger.core.errors import BadInput
from cacheledger.core.times import Period
from cacheledger.files import read_text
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
    author_or_login,
    open_ledger,
)
from cacheledger_app.cli.reporting import open_reader, output_report, parse_period, validated_filters
from ledger.access import EVERYONE, administrator

ClosingZone = Annotated[
    str | None, typer.Option("--zone", help="Whose clocks end the month. The first close fixes it.")
]
SharingOption = Annotated[
    str | None,
    typer.Option("--sharing", help="Who pays for a shared prefix: writer, pro-rata or central."),
]
BillOption = Annotated[
    str | None, typer.Option("--gpu-bill", help="What the month's GPUs cost, as '12500.00 USD'.")
]
Count = Annotated[int | None, typer.Option(min=0, help="This counter's growth, in place of --metrics.")]


def close(
    month: Annotated[str, typer.Argument(help="As 2026-07.")],
    zone: ClosingZone = None,
    sharing: SharingOption = None,
    gpu_bill: BillOption = None,
    first: Annotated[bool, typer.Option("--first", help="Leave all earlier traffic off the books.")] = False,
    as_json: JsonOption = False,
    author: AuthorOption = None,
    home: HomeOption = None,
) -> None:
    """Close a month for good. See it first with `cacheledger statement`."""
    from dataclasses import replace

    from cacheledger_app.cli.output import print_report
    from cacheledger_app.cli.progress import progress_bar
    from ledger.analytics.reader import LedgerReader
    from ledger.reports.finance import statements
    from ledger.services.closing.close import close_month
    from ledger.services.closing.options import parse_close_options

    choices = parse_close_options(zone, sharing, gpu_bill)
    with open_ledger(home) as ledger, progress_bar("Closing", None):
        closed = close_month(ledger, administrator(author_or_login(author)), month, choices, first=first)
        with LedgerReader(ledger, EVERYONE, wait=False) as reader:
            report = statements.statement_report(statements.find_statement(reader, closed.month))
    print_report(
        report if as_json else replace(report, tables=report.tables[1:]), as_json=as_json, zone=closed.zone
    )


def statement(
    month: Annotated[str | None, typer.Argument(help="As 2026-07; by default the last closed.")] = None,
    entity: EntityOption = None,
    zone: ClosingZone = None,
    sharing: SharingOption = None,
    gpu_bill: BillOption = None,
    table: TableOption = None,
    as_json: JsonOption = False,
    as_csv: CsvOption = False,
    pdf: PdfOption = None,
    as_focus: Annotated[bool, typer.Option("--focus", help="Print the lines as FOCUS 1.2 CSV.")] = False,
    issuer: Annotated[str | None, typer.Option(help="Who issues the invoices, for --focus.")] = None,
    home: HomeOption = None,
) -> None:
    """A closed month's statement, or an open month's draft."""
    from cacheledger_app.cli.output import coverage_lines, print_lines, print_report, save_pdf
    from ledger.reports.export import to_csv
    from ledger.reports.finance import focus, statements
    from ledger.services.closing.options import parse_close_options

    if as_focus and (as_json or as_csv or table):
        raise BadInput("--focus is a format of its own; leave out --json, --csv and --table")
    choices = parse_close_options(zone, sharing, gpu_bill)
    with open_reader(home) as reader:
        entities = validated_filters(reader, Period(), entity).entities
        found = statements.find_statement(reader, month, entities, choices)
    report = statements.statement_report(found)
    if pdf:
        save_pdf(report, found.naming, pdf)
    if as_focus:
        typer.echo(to_csv(focus.focus_table(found, issuer or focus.DEFAULT_ISSUER)).encode(), nl=False)
        print_lines(f"{report.title}.", *coverage_lines(report.coverage), err=True)
        if unpriced := report.value("unpriced_tokens"):
            print_lines(
                f"Left out: {unpriced:,} unpriced tokens, since FOCUS allows no unknown cost.", err=True
            )
    elif as_json or as_csv or table or not pdf:
        print_report(report, as_json=as_json, as_csv=as_csv, table=table, zone=found.record.zone)
        if as_csv and not found.closed:
            print_lines("This is a draft: the month is not closed.", err=True)


def bridge(
    metrics: Annotated[
        list[Path] | None, typer.Option(help="A server's /metrics at the period's end; may be repeated.")
    ] = None,
    before: Annotated[
        list[Path] | None, typer.Option(help="The same at its start, where the server was already running.")
    ] = None,
    requests: Count = None,
    prompt_tokens: Count = None,
    cached_tokens: Count = None,
    output_tokens: Count = None,
    engine: Annotated[list[str] | None, typer.Option(help="Only this engine; may be repeated.")] = None,
    start: FromOption = None,
    end: ToOption = None,
    month: MonthOption = None,
    zone: Annotated[str | None, typer.Option(help="By default that in which months close, or UTC.")] = None,
    table: TableOption = None,
    as_json: JsonOption = False,
    as_csv: CsvOption = False,
    pdf: PdfOption = None,
    home: HomeOption = None,
) -> None:
    """Explain the difference between the ledger and SGLang's own token counters."""
    from ledger.reports.finance import bridge as bridging
    from ledger.services.closing.close import closed_months

    counters = bridging.EngineCounters(requests, prompt_tokens, cached_tokens, output_tokens)
    if metrics or before:
        if not metrics or any(each is not None for each in counters):
            raise BadInput("give --metrics, with or without --before, or else the numbers")
        counters = bridging.EngineCounters(**_growth(before or [], metrics))
    with open_reader(home) as reader:
        zone = zone or next((each.zone for each in closed_months(reader.ledger)), "UTC")
        report = bridging.bridge_report(reader, parse_period(start, end, month, zone), engine or [], counters)
    output_report(report, reader, zone, table, as_json, as_csv, pdf)


def _growth(before: list[Path], after: list[Path]) -> dict[str, int]:
    from ingest.importers.sglang_counters import MAX_BYTES, parse_counters

    grown: dict[str, int] = {}
    for sign, paths in ((1, after), (-1, before)):
        for path in paths:
            for name, count in parse_counters(read_text(path, MAX_BYTES), str(path)).items():
                grown[name] = grown.get(name, 0) + sign * count
    if min(grown.values()) < 0:
        raise BadInput("a counter fell, so a server restarted; add --metrics from just before each restart")
    return grown
