"""A report as a file that says what it is and holds all of it, for pages, commands and the API alike."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Literal, NamedTuple
from zoneinfo import ZoneInfo

from cacheledger.core.errors import BadInput
from cacheledger.core.times import parse_time_zone
from ledger.analytics.reader import LedgerReader
from ledger.ledger import Ledger
from ledger.reports.catalogue.runner import run_report
from ledger.reports.display_names import DisplayNames
from ledger.reports.export import to_csv, to_json
from ledger.reports.file_labels import describe_file, file_stem
from ledger.reports.model import MAX_PAGE_ROWS, Page, Report, Table

FileFormat = Literal["pdf", "xlsx", "csv", "json"]
FILE_FORMATS: Mapping[FileFormat, str] = {
    "pdf": "application/pdf",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    "csv": "text/csv",
    "json": "application/json",
}
"""The media type of each format."""
LONG_TABLE_ROWS = 200
"""Past this many rows, a PDF lists only the violations of a table that has `violations`."""


class ReportFile(NamedTuple):
    name: str
    media_type: str
    content: bytes


def report_file(
    ledger: Ledger,
    report: Report,
    file_format: FileFormat,
    table: str | None = None,
    *,
    names: DisplayNames | None = None,
    name: str = "",
) -> ReportFile:
    """Returns the whole of a report from `run_report`, whichever page of rows it was run for.

    `table` keeps only the table of that key; a CSV file has the first by default. `names` gives a page's
    display names and time zone, and `name` stands in for the report's name in the file's.
    """
    if file_format not in FILE_FORMATS:
        raise BadInput(f"{file_format!r} is not a format; choose from: {', '.join(FILE_FORMATS)}")
    zone = _zone(report, names)
    if names is None or report.policies or zone != names.zone:
        names = DisplayNames(report.policies or ledger.policies(), zone)
    table = _chosen_table(report, file_format, table)
    if file_format == "pdf":
        from ledger.reports.pdf.document import to_pdf  # Each library is slow to import.

        content = to_pdf(_for_pdf(ledger, report, table), names)
    else:
        report = _with_rows(ledger, report, table, MAX_PAGE_ROWS)
        content = _data_file(report, file_format, names)
    return ReportFile(file_name(report, file_format, table, names, name), FILE_FORMATS[file_format], content)


def file_name(
    report: Report,
    file_format: FileFormat,
    table: str | None = None,
    names: DisplayNames | None = None,
    name: str = "",
) -> str:
    """The name that `report_file` gives, without making the file."""
    table = _chosen_table(report, file_format, table)
    is_cut = file_format == "csv" and table and (report.table(table).total_rows or 0) > MAX_PAGE_ROWS
    stem = file_stem(report, _zone(report, names), name, table or "", MAX_PAGE_ROWS if is_cut else 0)
    return f"{stem}.{file_format}"


def csv_zone(report: Report) -> ZoneInfo:
    """The zone that was chosen for the report's period. A statement's times stay in UTC, as FOCUS asks."""
    return report.run.zone if report.run and not report.zone else ZoneInfo("UTC")


def _zone(report: Report, names: DisplayNames | None) -> ZoneInfo:
    if report.zone:
        return parse_time_zone(report.zone)
    return names.zone if names else csv_zone(report)


def _chosen_table(report: Report, file_format: FileFormat, table: str | None) -> str | None:
    if table or file_format != "csv":
        return table
    if not report.tables:
        raise BadInput("this report has no table to write as CSV")
    return report.tables[0].key


def _data_file(report: Report, file_format: FileFormat, names: DisplayNames) -> bytes:
    if file_format == "xlsx":
        from ledger.reports.spreadsheet import to_xlsx

        return to_xlsx(report, names)
    if file_format == "csv":
        # A byte-order mark is how spreadsheets know UTF-8.
        return to_csv(report.tables[0], ZoneInfo("UTC") if report.zone else names.zone).encode("utf-8-sig")
    about = {"Report": report.title, **describe_file(report, names)}
    return json.dumps({"about": about} | to_json(report), indent=2).encode()


def _with_rows(ledger: Ledger, report: Report, table: str | None, rows: int) -> Report:
    """Runs the report again if any table lacks rows, since other tables may follow its page.

    A report on a person runs again too, since they may have been erased.
    """
    if report.resolved or any(each.is_partial for each in report.tables):
        report = _run_again(ledger, report, rows)
    return replace(report, tables=[replace(report.table(table), detail=False)]) if table else report


def _run_again(ledger: Ledger, report: Report, rows: int, **narrowed: object) -> Report:
    if (run := report.run) is None:
        return report
    arguments = {**run.arguments, **report.resolved, **narrowed, "page": Page(1, rows)}
    with LedgerReader(ledger, run.viewer, wait=False) as reader:
        reader.zone = run.zone
        return run_report(reader, run.principal, run.name, **arguments)


def _for_pdf(ledger: Ledger, report: Report, key: str | None) -> Report:
    """Fills the paged tables, as far as the rows that the registers leave room for."""
    from ledger.reports.pdf.document import MAX_ROWS

    shown = [report.table(key)] if key else [each for each in report.tables if not each.detail]
    room = max(MAX_ROWS - sum(len(each.rows) for each in shown if not each.page), LONG_TABLE_ROWS)
    room //= max(sum(bool(each.page) for each in shown), 1)
    only_long = all(_is_long(each) for each in shown if each.page)
    whole = _with_rows(ledger, report, key, LONG_TABLE_ROWS if only_long else room)
    tables = [
        _violations_only(ledger, whole, each, room)
        if _is_long(each) and whole.run
        else replace(each, rows=each.rows[:room])
        if each.page
        else each
        for each in whole.tables
    ]
    return replace(whole, tables=tables)


def _is_long(table: Table) -> bool:
    return bool(table.violations) and (table.total_rows or 0) > LONG_TABLE_ROWS


def _violations_only(ledger: Ledger, report: Report, table: Table, rows: int) -> Table:
    narrowed = _run_again(ledger, report, rows, **table.violations)
    listed = narrowed.table(table.key)
    total, violations = table.total_rows or 0, listed.total_rows or 0
    whole, part = ({each.key: each.value for each in one.figures} for one in (report, narrowed))
    tokens = f", of {whole['tokens'] - part['tokens']:,} tokens in all," if "tokens" in whole else ""
    return replace(
        listed,
        title=f"{table.title}: the violations",
        empty="None of them is recorded as a violation.",
        remark=f"Of {total:,} rows, this lists the violations: {violations:,}. The other "
        f"{max(total - violations, 0):,}{tokens} are counted in the totals above, "
        "and listed in the Excel file.",
    )
