"""Whose non-public cached state served whom."""

from ledger.core.times import DAY_MS
from ledger.reports import columns as shared
from ledger.reports.coverage import coverage
from ledger.reports.reader import EVERYTHING, Filters, Reader
from ledger.reports.shape import FIRST_PAGE, Column, Figure, Page, Report, Table

_MEASURES = (
    Column(
        "exposures", "Exposures", "count", "Reuses of a segment that is not public, whoever the consumer."
    ),
    Column("tokens", "Exposed tokens", "tokens", "The tokens served in those reuses."),
    Column("violation_tokens", "In violation", "tokens", "Exposed tokens with a violation of any kind."),
    Column(
        "out_of_scope_tokens",
        "Out of scope",
        "tokens",
        "Served outside their scope or entity without permission.",
    ),
    Column("undecided_tokens", "Undecided", "tokens", "A fact that the verdict needs is missing."),
)
_GROUPS = (
    shared.OWNER,
    shared.CONSUMER,
    shared.SENSITIVITY,
    shared.SCOPE,
    *shared.details(shared.OWNER_PLACE, shared.ENGINE_PLACE, shared.CONSUMER_PLACE),
)
_DAY = Column("day_ms", "Day", "time", "The start of the day in UTC.")
_ENTRIES = (
    shared.AT,
    shared.OWNER,
    shared.CONSUMER,
    shared.TYPE,
    shared.TOKENS,
    Column("violation", "Violation", "flag"),
    shared.REQUEST,
    *shared.details(
        Column("undecided", "Undecided", "flag"),
        shared.SENSITIVITY,
        shared.SCOPE,
        shared.WRITER_ENTITY,
        shared.WRITER,
        shared.ENGINE,
        shared.TIER,
        shared.POLICY,
        shared.LOG,
        shared.ENTRY,
    ),
)
MEANING = "A reuse hands nobody another's text. It can confirm a guess, through timing and the cached count."


def exposures(reader: Reader, filters: Filters = EVERYTHING, page: Page = FIRST_PAGE) -> Report:
    condition = f"exposure AND {filters.where(*shared.PARTIES)}"
    keys = ", ".join(column.key for column in _GROUPS)
    sums = ", ".join(f"coalesce(sum({column.key}), 0) AS {column.key}" for column in _MEASURES)
    total, *rest = reader.rows(
        f"""WITH fine AS (
            SELECT {keys}, at_ms - at_ms % {DAY_MS} AS day_ms, count(*) AS exposures, sum(tokens) AS tokens,
                sum(tokens) FILTER (violation) AS violation_tokens,
                sum(tokens) FILTER (out_of_scope) AS out_of_scope_tokens,
                sum(tokens) FILTER (undecided) AS undecided_tokens
            FROM reuses WHERE {condition} GROUP BY ALL
        )
        SELECT * FROM (
            SELECT grouping(owner, day_ms) AS level, {keys}, day_ms, {sums}
            FROM fine GROUP BY GROUPING SETS ((), ({keys}), (day_ms))
        ) ORDER BY level DESC, day_ms, violation_tokens DESC, tokens DESC, {keys}""",
        filters,
    )
    covered = coverage(reader, filters)
    none = covered.none_found("exposures")
    groups, days = ([row for row in rest if (row["day_ms"] is None) == whole] for whole in (True, False))
    entries = shared.newest_first(reader, filters, page, "reuses", condition, _ENTRIES)
    tables = [
        Table("groups", "By owner and consumer", (*_GROUPS, *_MEASURES), groups, none),
        Table("days", "By day", (_DAY, *_MEASURES), days, none, detail=True),
        Table("entries", "Each exposure, newest first", _ENTRIES, entries, none, page, total["exposures"]),
    ]
    return Report("Exposures", covered, [Figure.of(each, total) for each in _MEASURES], tables, [MEANING])
