"""The entries behind the engineering figures: requests that missed, and evictions under memory pressure."""

from cacheledger.core.errors import BadInput
from ledger.analytics.coverage import coverage
from ledger.analytics.reader import NO_FILTERS, Filters, LedgerReader
from ledger.reports import columns
from ledger.reports.engineering.miss_causes import CAUSE_DESCRIPTIONS, comparison_window, final_causes_sql
from ledger.reports.engineering.projects import ENTITY, PROJECT, narrow_to_project, whole_entity
from ledger.reports.model import FIRST_PAGE, Column, Page, Report, Table

_MISSED = (
    columns.REQUEST,
    columns.AT,
    ENTITY,
    PROJECT,
    columns.ENGINE,
    Column("segment", "From segment", "id", "The first that missed for this cause."),
    Column("tokens", "Missed", "tokens", "The tokens that missed for this cause."),
    columns.ENTRY,
    *columns.as_details(columns.LOG),
)
_EVICTED = (
    columns.AT,
    columns.OWNER,
    Column("displaced_by", "Evicted by", "text", "Known only where the engine said who needed the room."),
    columns.ENGINE,
    columns.WRITER,
    columns.SEGMENT,
    columns.TOKENS,
    columns.TIER,
    columns.ENTRY,
    *columns.as_details(columns.LOG),
)


def missed_requests(
    reader: LedgerReader,
    cause: str,
    filters: Filters = NO_FILTERS,
    page: Page = FIRST_PAGE,
    project: str | None = None,
) -> Report:
    """Lists the requests, newest first. Their count and tokens match that cause's row in `misses`."""
    if cause not in CAUSE_DESCRIPTIONS:
        raise BadInput(f"{cause!r} is not a cause of a miss; they are {', '.join(CAUSE_DESCRIPTIONS)}")
    filters = narrow_to_project(reader, filters, project)
    missed = final_causes_sql(filters.where("entity"), comparison_window(reader, filters).condition)
    found = f"""SELECT request, at_ms, entity, project, engine, log, entry, min(segment) AS segment,
            sum(tokens) AS tokens
        FROM ({missed}) WHERE cause = $cause GROUP BY ALL"""
    rows = reader.rows(
        f"""SELECT *, count(*) OVER () AS total FROM ({found})
        ORDER BY at_ms DESC, log, entry DESC LIMIT $size OFFSET $skipped""",
        filters,
        cause=cause,
        size=page.size,
        skipped=page.offset,
    )
    counted = rows[:1] or reader.rows(f"SELECT count(*) AS total FROM ({found})", filters, cause=cause)
    covered = coverage(reader, whole_entity(filters))
    title, empty = "Requests that missed", covered.empty_message("requests that missed for this cause")
    return Report(
        title, covered, tables=[Table("requests", title, _MISSED, rows, empty, page, counted[0]["total"])]
    )


def pressure_evictions(
    reader: LedgerReader,
    filters: Filters = NO_FILTERS,
    page: Page = FIRST_PAGE,
    *,
    owner: str | None = None,
    engine: str | None = None,
) -> Report:
    """Lists evictions under memory pressure, newest first, optionally for one owner or engine."""
    condition = f"""cause = 'pressure' AND {filters.where("owner", "displaced_by")}
        AND {"owner = $owner" if owner else "true"} AND {"engine = $engine" if engine else "true"}"""
    named = {"owner": owner, "engine": engine}
    total = reader.row(f"SELECT count(*) AS total FROM evictions WHERE {condition}", filters, **named)
    rows = columns.newest_first(reader, filters, page, "evictions", condition, _EVICTED, **named)
    covered = coverage(reader, filters)
    title, empty = "Each eviction", covered.empty_message("evictions under memory pressure")
    return Report(
        title, covered, tables=[Table("evicted", title, _EVICTED, rows, empty, page, total["total"])]
    )
