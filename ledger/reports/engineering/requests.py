"""The newest requests, as a way into their lineage."""

from ledger.analytics.coverage import coverage
from ledger.analytics.reader import NO_FILTERS, Filters, LedgerReader
from ledger.reports import columns as shared
from ledger.reports.model import FIRST_PAGE, Column, Page, Report, Table

_COLUMNS = (
    shared.REQUEST,
    shared.AT,
    Column("entity", "Entity"),
    Column("project", "Project"),
    shared.ENGINE,
    Column("prompt_tokens", "Prompt tokens", "tokens", "Cached tokens included."),
    Column("cached_tokens", "Cached tokens", "tokens", "As the engine reported them."),
    *shared.as_details(Column("model", "Model"), shared.LOG, shared.ENTRY),
)


def requests(reader: LedgerReader, filters: Filters = NO_FILTERS, page: Page = FIRST_PAGE) -> Report:
    condition = filters.where("entity")
    total = reader.row(f"SELECT count(*) AS total FROM hits WHERE {condition}", filters)["total"]
    rows = shared.newest_first(reader, filters, page, "hits", condition, _COLUMNS)
    covered = coverage(reader, filters)
    table = Table(
        "requests", "Newest requests", _COLUMNS, rows, covered.empty_message("requests"), page, total
    )
    return Report("Requests", covered, tables=[table])
