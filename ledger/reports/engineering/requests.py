"""The newest requests, as a way into their lineage."""

from ledger.reading.coverage import coverage
from ledger.reading.reader import EVERYTHING, Filters, Reader
from ledger.reports import columns as shared
from ledger.reports.shape import FIRST_PAGE, Column, Page, Report, Table

_COLUMNS = (
    shared.REQUEST,
    shared.AT,
    Column("entity", "Entity"),
    Column("project", "Project"),
    shared.ENGINE,
    Column("prompt_tokens", "Prompt tokens", "tokens", "Cached tokens included."),
    Column("cached_tokens", "Cached tokens", "tokens", "As the engine reported them."),
    *shared.details(Column("model", "Model"), shared.LOG, shared.ENTRY),
)


def requests(reader: Reader, filters: Filters = EVERYTHING, page: Page = FIRST_PAGE) -> Report:
    condition = filters.where("entity")
    total = reader.row(f"SELECT count(*) AS total FROM hits WHERE {condition}", filters)["total"]
    rows = shared.newest_first(reader, filters, page, "hits", condition, _COLUMNS)
    covered = coverage(reader, filters)
    table = Table("requests", "Newest requests", _COLUMNS, rows, covered.none_found("requests"), page, total)
    return Report("Requests", covered, tables=[table])
