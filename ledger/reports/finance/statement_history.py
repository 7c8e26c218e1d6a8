"""The totals of the closed months' statements, which show their trend."""

from ledger.analytics.coverage import coverage
from ledger.analytics.reader import NO_FILTERS, Filters, LedgerReader
from ledger.reports.finance.statement_totals import sum_lines
from ledger.reports.model import Column, Report, Table
from ledger.reports.row_filters import NO_VALUE
from ledger.services.closing.close import closed_months

_COLUMNS = (
    Column("month", "Month", "id"),
    Column("total", "Total", "money", "The month's own traffic, and its corrections to earlier months."),
    Column("currency", "Currency"),
)


def statement_history(
    reader: LedgerReader, filters: Filters = NO_FILTERS, cost_centre: str | None = None
) -> Report:
    limits = [limit for limit in (reader.viewer.entities, filters.entities or None) if limit is not None]
    centre = cost_centre and cost_centre.strip().casefold()
    rows = []
    for close in closed_months(reader.ledger):
        lines = [
            line
            for line in close.lines
            if all(line.item.entity in limit for limit in limits)
            and centre in (None, (line.item.cost_centre or NO_VALUE).casefold())
        ]
        for code in sorted({line.item.currency for line in lines if line.item.currency}):
            rows.append({"month": close.month, "total": sum_lines(lines, code), "currency": code})
    table = Table("months", "Closed months", _COLUMNS, rows, "No closed month has a charge.")
    return Report("Closed months", coverage(reader, filters), tables=[table])
