"""The catalogue's statement report: a month's statement, with its FOCUS export if that is asked for."""

from dataclasses import replace

from ledger.analytics.reader import NO_FILTERS, Filters, LedgerReader
from ledger.reports.finance.focus import DEFAULT_ISSUER, focus_table
from ledger.reports.finance.statements import find_statement, statement_report
from ledger.reports.model import Report, Table
from ledger.services.closing.options import parse_close_options


def statement(
    reader: LedgerReader,
    filters: Filters = NO_FILTERS,
    month: str | None = None,
    zone: str | None = None,
    sharing: str | None = None,
    gpu_bill: str | None = None,
    focus: bool = False,
    issuer: str | None = None,
) -> Report:
    """With `focus`, the report also has the table `focus`, so that a draft is costed only once for both."""
    found = find_statement(reader, month, filters.entities, parse_close_options(zone, sharing, gpu_bill))
    report = statement_report(found)
    if not focus:
        return report
    return replace(report, tables=[*report.tables, focus_table(found, issuer or DEFAULT_ISSUER)])


def split_focus(report: Report) -> tuple[Report, Table]:
    """Returns the statement without its FOCUS table, and that table."""
    others = [table for table in report.tables if table.key != "focus"]
    return replace(report, tables=others), report.table("focus")
