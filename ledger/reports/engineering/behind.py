"""The entries behind the engineering figures: the requests that missed, and the evictions for room."""

from ledger.core.errors import BadInput
from ledger.reading.coverage import coverage
from ledger.reading.reader import EVERYTHING, Filters, Reader
from ledger.reports import columns as shared
from ledger.reports.engineering.miss_causes import MEANINGS, compared, settled
from ledger.reports.shape import FIRST_PAGE, Column, Page, Report, Table

_MISSED = (
    shared.REQUEST,
    shared.AT,
    Column("entity", "Entity"),
    shared.ENGINE,
    Column("segment", "From segment", "id", "The first that missed for this cause."),
    Column("tokens", "Missed", "tokens", "For this cause."),
    shared.ENTRY,
    *shared.details(shared.LOG),
)
_EVICTED = (
    shared.AT,
    shared.OWNER,
    Column("displaced_by", "Evicted by", "text", "Known only where the engine said who needed the room."),
    shared.ENGINE,
    shared.WRITER,
    shared.SEGMENT,
    shared.TOKENS,
    shared.TIER,
    shared.ENTRY,
    *shared.details(shared.LOG),
)


def missed_requests(
    reader: Reader, cause: str, filters: Filters = EVERYTHING, page: Page = FIRST_PAGE
) -> Report:
    """Newest first. Their number and their tokens are those of the cause in `misses`."""
    if cause not in MEANINGS:
        raise BadInput(f"{cause!r} is not a cause of a miss; they are {', '.join(MEANINGS)}")
    missed = settled(filters.where("entity"), compared(reader, filters).condition)
    found = f"""SELECT request, at_ms, entity, engine, log, entry, min(segment) AS segment,
            sum(tokens) AS tokens
        FROM ({missed}) WHERE cause = $cause GROUP BY ALL"""
    rows = reader.rows(
        f"""SELECT *, count(*) OVER () AS total FROM ({found})
        ORDER BY at_ms DESC, log, entry DESC LIMIT $size OFFSET $skipped""",
        filters,
        cause=cause,
        size=page.size,
        skipped=page.skipped,
    )
    counted = rows[:1] or reader.rows(f"SELECT count(*) AS total FROM ({found})", filters, cause=cause)
    covered = coverage(reader, filters)
    title, empty = "Requests that missed", covered.none_found("requests that missed for this cause")
    return Report(
        title, covered, tables=[Table("requests", title, _MISSED, rows, empty, page, counted[0]["total"])]
    )


def evictions_for_room(
    reader: Reader,
    filters: Filters = EVERYTHING,
    page: Page = FIRST_PAGE,
    *,
    owner: str | None = None,
    engine: str | None = None,
) -> Report:
    """Newest first, of one owner's state and on one engine where those are named."""
    condition = f"""cause = 'pressure' AND {filters.where("owner", "displaced_by")}
        AND {"owner = $owner" if owner else "true"} AND {"engine = $engine" if engine else "true"}"""
    named = {"owner": owner, "engine": engine}
    total = reader.row(f"SELECT count(*) AS total FROM evictions WHERE {condition}", filters, **named)
    rows = shared.newest_first(reader, filters, page, "evictions", condition, _EVICTED, **named)
    covered = coverage(reader, filters)
    title, empty = "Each eviction", covered.none_found("evictions for room")
    return Report(
        title, covered, tables=[Table("evicted", title, _EVICTED, rows, empty, page, total["total"])]
    )
