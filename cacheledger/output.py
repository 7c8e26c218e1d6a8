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

from cacheledger.terminal import printable
from ledger.core.errors import BadInput
from ledger.core.times import END_OF_TIME_MS, time_zone, to_datetime
from ledger.reading.coverage import Coverage
from ledger.reports.export import display, to_csv, to_json
from ledger.reports.naming import Naming
from ledger.reports.shape import Column, Report, Table

_HOLES_SHOWN = 5
_NARROWEST_TEXT = 28
_WORDS = ("text", "id", "flag", "time")


def show(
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
        typer.echo(to_csv(only).encode("utf-8-sig"), nl=False)
        say(*paging(only), *coverage_lines(report.coverage), err=True)
    else:
        say(*_lines(report, chosen or [each for each in report.tables if not each.detail], zone))


def save_pdf(report: Report, naming: Naming, path: Path) -> None:
    """Says what it wrote on standard error, so that it can stand beside --json or --csv."""
    from ledger.reports.pdf.document import to_pdf

    content = to_pdf(report, naming)
    try:
        path.write_bytes(content)
    except OSError as error:
        raise BadInput(f"{path} cannot be written: {error.strerror}") from None
    say(f"Wrote {path}. {report.coverage.headline}", err=True)


def say(*lines: str, err: bool = False) -> None:
    for line in lines:
        typer.echo(printable(line), err=err)


def coverage_lines(coverage: Coverage) -> Iterator[str]:
    yield coverage.headline
    yield from (f"  {hole.explanation}" for hole in coverage.holes[:_HOLES_SHOWN])
    if len(coverage.holes) > _HOLES_SHOWN:
        yield f"  And {len(coverage.holes) - _HOLES_SHOWN:,} more: see `cacheledger report coverage`."
    yield from coverage.caveats


def paging(table: Table) -> Iterator[str]:
    if table.page and table.total_rows and table.total_rows > len(table.rows):
        pages = -(-table.total_rows // table.page.size)
        yield f"Page {table.page.number:,} of {pages:,} ({table.total_rows:,} rows): see --page."


def _moment(at: int, zone: str) -> str:
    return f"{to_datetime(at, time_zone(zone)):%Y-%m-%d %H:%M:%S} {time_zone(zone).key}"


def _lines(report: Report, tables: list[Table], zone: str) -> Iterator[str]:
    period, entities = report.coverage.period, report.coverage.entities
    start = f" from {_moment(period.start, zone)}" if period.start else ""
    end = f" up to {_moment(period.end, zone)}" if period.end < END_OF_TIME_MS else ""
    yield report.title + (f" of {', '.join(entities)}" if entities else "") + start + end
    if figures := [figure for figure in report.figures if not figure.detail]:
        yield ""
        width = max(len(figure.label) for figure in figures)
        yield from (
            f"  {each.label:{width}}  {display(each.value, each.kind, each.unit)}" for each in figures
        )
    for table in tables:
        yield from ("", table.title)
        if table.rows or not table.total_rows:
            yield from _grid(table) if table.rows else [f"  {table.empty}"]
        yield from (f"  {line}" for line in paging(table))
    if report.notes:
        yield from ("", *report.notes)
    yield from ("", *coverage_lines(report.coverage))


def _grid(table: Table) -> Iterator[str]:
    columns = [column for column in table.columns if not column.detail]
    cells = [[printable(_shown(row[column.key], column)) for column in columns] for row in table.rows]
    cells.insert(0, [column.label for column in columns])
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    if sys.stdout.isatty():  # In a pipe, a row stays on one line, for grep.
        widths = _fitted(columns, widths, get_terminal_size().columns)
    for row in cells:
        folded = (
            wrap(cell, width) if _width(cell) > width else [cell]
            for cell, width in zip(row, widths, strict=True)
        )
        for line in zip_longest(*folded, fillvalue=""):
            padded = (
                cell + padding if column.kind in _WORDS else padding + cell
                for cell, column, width in zip(line, columns, widths, strict=True)
                for padding in [" " * (width - _width(cell))]
            )
            yield f"  {'  '.join(padded)}".rstrip()


def _fitted(columns: list[Column], widths: list[int], room: int) -> list[int]:
    """Narrows the columns of long text until the table fits, or they are as narrow as is readable."""
    for most in range(room, _NARROWEST_TEXT - 1, -1):
        widths = [
            min(width, most) if column.kind == "text" else width
            for column, width in zip(columns, widths, strict=True)
        ]
        if sum(widths) + 2 * len(widths) <= room:
            break
    return widths


def _shown(value: object, column: Column) -> str:
    return "-" if value is None else display(value, column.kind)


def _width(text: str) -> int:
    return sum(0 if combining(each) else 2 if east_asian_width(each) in "WF" else 1 for each in text)
