"""Prints any report: for a person at a terminal, as JSON, or as CSV."""

import json
import sys
from collections.abc import Iterator
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from shutil import get_terminal_size
from textwrap import wrap
from unicodedata import combining, east_asian_width

import typer

from cacheledger.core.errors import BadInput
from cacheledger.core.times import END_OF_TIME_MS, parse_time_zone, to_datetime
from cacheledger_app.cli.terminal import escape_unprintable
from ledger.analytics.coverage import Coverage
from ledger.reports.export import format_value, to_csv, to_json
from ledger.reports.files import ReportFile, csv_zone
from ledger.reports.model import Column, Report, Table

_MAX_GAPS_SHOWN = 5
_MIN_TEXT_WIDTH = 28
_LEFT_ALIGNED_KINDS = ("text", "id", "flag", "time")


def print_report(
    report: Report,
    *,
    as_json: bool = False,
    as_csv: bool = False,
    table: str | None = None,
    zone: str = "UTC",
) -> None:
    """`table` picks one by key, and `zone` dates the title. CSV's coverage goes to standard error."""
    if as_json and as_csv:
        raise BadInput("choose --json or --csv, not both")
    chosen = [report.table(table)] if table else []
    if as_json:
        typer.echo(json.dumps(to_json(replace(report, tables=chosen or report.tables)), indent=2))
    elif as_csv:
        only = (chosen or report.tables)[0]
        # A byte-order mark is how spreadsheets know UTF-8.
        typer.echo(to_csv(only, csv_zone(report)).encode("utf-8-sig"), nl=False)
        print_lines(*paging_lines(only), *coverage_lines(report.coverage), err=True)
    else:
        print_lines(
            *_report_lines(report, chosen or [each for each in report.tables if not each.detail], zone)
        )


def save_file(file: ReportFile, path: Path, coverage: Coverage) -> None:
    """Reports what it wrote on standard error, so that it can be combined with --json or --csv."""
    try:
        path.write_bytes(file.content)
    except OSError as error:
        raise BadInput(f"{path} cannot be written: {error.strerror}") from None
    print_lines(f"Wrote {path}. {coverage.headline}", err=True)


def print_lines(*lines: str, err: bool = False) -> None:
    for line in lines:
        typer.echo(escape_unprintable(line), err=err)


def coverage_lines(coverage: Coverage) -> Iterator[str]:
    yield coverage.headline
    yield from (f"  {gap.explanation}" for gap in coverage.holes[:_MAX_GAPS_SHOWN])
    if len(coverage.holes) > _MAX_GAPS_SHOWN:
        yield f"  And {len(coverage.holes) - _MAX_GAPS_SHOWN:,} more: see `cacheledger report coverage`."
    yield from coverage.caveats


def paging_lines(table: Table) -> Iterator[str]:
    if table.page and table.total_rows and table.total_rows > len(table.rows):
        pages = -(-table.total_rows // table.page.size)
        yield f"Page {table.page.number:,} of {pages:,} ({table.total_rows:,} rows): see --page."


def _format_time(at: int, zone: str) -> str:
    return f"{to_datetime(at, parse_time_zone(zone)):%Y-%m-%d %H:%M:%S} {parse_time_zone(zone).key}"


def _report_lines(report: Report, tables: list[Table], zone: str) -> Iterator[str]:
    period, entities = report.coverage.period, report.coverage.entities
    start = f" from {_format_time(period.start, zone)}" if period.start else ""
    end = f" up to {_format_time(period.end, zone)}" if period.end < END_OF_TIME_MS else ""
    yield report.title + (f", for {', '.join(entities)}" if entities else "") + start + end
    yield from (f"{label}: {text}" for label, text in (report.run.subject if report.run else {}).items())
    if figures := [figure for figure in report.figures if not figure.detail]:
        yield ""
        width = max(len(figure.label) for figure in figures)
        yield from (
            f"  {each.label:{width}}  {format_value(each.value, each.kind, each.unit)}" for each in figures
        )
    for table in tables:
        yield from ("", table.title)
        if table.rows or not table.total_rows:
            yield from _table_lines(table) if table.rows else [f"  {table.empty}"]
        yield from (f"  {line}" for line in paging_lines(table))
    if report.notes:
        yield from ("", *report.notes)
    yield from ("", *coverage_lines(report.coverage))


def _table_lines(table: Table) -> Iterator[str]:
    columns = [column for column in table.columns if not column.detail]
    cells = [
        [escape_unprintable(_format_cell(row[column.key], column)) for column in columns]
        for row in table.rows
    ]
    cells += table.total_cells(columns, lambda column, row: _format_cell(row[column.key], column))
    cells.insert(0, [column.label for column in columns])
    widths = [max(map(_display_width, column)) for column in zip(*cells, strict=True)]
    if sys.stdout.isatty():  # In a pipe, a row stays on one line, for grep.
        widths = _fit_widths(columns, widths, get_terminal_size().columns)
    for row in cells:
        folded = (
            wrap(cell, width) if _display_width(cell) > width else [cell]
            for cell, width in zip(row, widths, strict=True)
        )
        for line in zip_longest(*folded, fillvalue=""):
            padded = (
                cell + padding if column.kind in _LEFT_ALIGNED_KINDS else padding + cell
                for cell, column, width in zip(line, columns, widths, strict=True)
                for padding in [" " * (width - _display_width(cell))]
            )
            yield f"  {'  '.join(padded)}".rstrip()


def _fit_widths(columns: list[Column], widths: list[int], room: int) -> list[int]:
    """Narrows the columns of long text until the table fits, or they are as narrow as is readable."""
    for limit in range(room, _MIN_TEXT_WIDTH - 1, -1):
        widths = [
            min(width, limit) if column.kind == "text" else width
            for column, width in zip(columns, widths, strict=True)
        ]
        if sum(widths) + 2 * len(widths) <= room:
            break
    return widths


def _format_cell(value: object, column: Column) -> str:
    return "-" if value is None else format_value(value, column.kind)


def _display_width(text: str) -> int:
    return sum(0 if combining(each) else 2 if east_asian_width(each) in "WF" else 1 for each in text)
