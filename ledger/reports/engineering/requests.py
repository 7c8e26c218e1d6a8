"""Lists the newest requests, each of which links to its lineage."""

from ledger.analytics.coverage import coverage
from ledger.analytics.newest_requests import count_requests
from ledger.analytics.reader import NO_FILTERS, Filters, LedgerReader
from ledger.reports import columns
from ledger.reports.engineering.projects import ENTITY, PROJECT, narrow_to_project, whole_entity
from ledger.reports.model import FIRST_PAGE, Column, Page, Report, Table

_COLUMNS = (
    columns.REQUEST,
    columns.AT,
    ENTITY,
    PROJECT,
    columns.ENGINE,
    Column("prompt_tokens", "Prompt tokens", "tokens", "Cached tokens included."),
    Column("cached_tokens", "Cached tokens", "tokens", "As the engine reported them."),
    *columns.as_details(Column("model", "Model"), columns.LOG, columns.ENTRY),
)


def requests(
    reader: LedgerReader, filters: Filters = NO_FILTERS, page: Page = FIRST_PAGE, project: str | None = None
) -> Report:
    filters = narrow_to_project(reader, filters, project)
    condition = filters.where("entity")
    total = count_requests(reader, filters)
    rows = columns.newest_first(reader, filters, page, "hits", condition, _COLUMNS)
    covered = coverage(reader, whole_entity(filters))
    table = Table(
        "requests", "Newest requests", _COLUMNS, rows, covered.empty_message("requests"), page, total
    )
    return Report("Requests", covered, tables=[table])
