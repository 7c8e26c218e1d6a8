"""The misses report: uncached tokens by cause and by project, and the hit rate over time."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from cacheledger.core.times import DAY_MS, HOUR_MS, Period, format_instant
from ledger.analytics.coverage import coverage
from ledger.analytics.projections.rollups.sums import roll_up_sql
from ledger.analytics.reader import NO_FILTERS, Filters, LedgerReader
from ledger.reports import columns
from ledger.reports.engineering.miss_causes import (
    CAUSE_DESCRIPTIONS,
    MAX_COMPARED_REQUESTS,
    UNAVOIDABLE_CAUSES,
    ComparisonWindow,
    PromptFingerprints,
    comparison_window,
    final_causes_sql,
    request_misses,
)
from ledger.reports.engineering.projects import ENTITY, PROJECT, narrow_to_project, whole_entity
from ledger.reports.engineering.timeline_markers import timeline_markers
from ledger.reports.local_days import LocalDays
from ledger.reports.model import Column, Figure, Report, Table

_MAX_STEPS = 120
_STEPS_MS = (60_000, 600_000, HOUR_MS, 6 * HOUR_MS, DAY_MS)

_CAUSE = Column("cause", "Cause", "text", "Each uncached token has exactly one.")
_SHARE = Column("share", "Share", "share", "Of all uncached tokens.")
_REQUESTS = Column("requests", "Requests", "count", "A request counts under each of its causes.")
_WHY = Column("why", "Why")
_DETAIL = Column(
    "detail",
    "Detail",
    "text",
    "For reuse_key_changed, the parts that changed, such as weights, adapter, tools or labels. For "
    "kill_switch, kill_switch or exposure_limit. For flushed, flush, purge or restart. For never_stored, the "
    "restriction that applied, in_flight (the earlier request was still running) or not_kept.",
    True,
)
_CHANGED = Column(
    "changed", "Changed segment", "id", "The first segment that differs from earlier prompts.", True
)
_PROMPT = Column("prompt_tokens", "Prompt tokens", "tokens", "Of requests whose cached count is known.")
_UNCACHED = Column("uncached_tokens", "Uncached tokens", "tokens", "Prompt tokens that were computed.")
_HIT_RATE = Column("hit_rate", "Hit rate", "share", "Cached tokens divided by prompt tokens.")
_SUMS = """coalesce(sum(prompt_tokens), 0) AS prompt_tokens,
    coalesce(sum(prompt_tokens - cached_tokens), 0) AS uncached_tokens,
    sum(cached_tokens) / nullif(sum(prompt_tokens), 0) AS hit_rate"""
_PROJECTS = (
    ENTITY,
    PROJECT,
    _HIT_RATE,
    Column("requests", "Requests", "count"),
    _PROMPT._replace(detail=True),
    _UNCACHED,
    Column("cause", "Largest avoidable cause", "text", "Not new text, or what the engine always computes."),
    Column("cause_tokens", "Missed for it", "tokens"),
)
_KIND = "cause, detail, changed, changed_type"


def hit_rate(reader: LedgerReader, filters: Filters = NO_FILTERS, project: str | None = None) -> Report:
    """The figures of `misses`, from the roll-ups alone."""
    filters = narrow_to_project(reader, filters, project)
    return Report("Hit rate", coverage(reader, whole_entity(filters)), _figures(_total(reader, filters)))


def misses(reader: LedgerReader, filters: Filters = NO_FILTERS, project: str | None = None) -> Report:
    filters = narrow_to_project(reader, filters, project)
    total = _total(reader, filters)
    recent = comparison_window(reader, filters)
    rows: list[dict[str, Any]] = []
    project_causes: list[dict[str, Any]] = []
    for row in _causes(reader, filters, recent, total["uncached_tokens"]):
        (project_causes if row.pop("by_project") else rows).append(row | {"why": _describe_miss(row)})
    step, timeline = _timeline(reader, filters, total["first"] or 0, total["last"] or 0)
    covered = coverage(reader, whole_entity(filters))
    empty = covered.empty_message("uncached tokens")
    counts = (columns.TOKENS, _SHARE, _REQUESTS, _WHY)
    by_project = (ENTITY, PROJECT, _CAUSE, *counts)
    detailed = [row for row in rows if row["detail"] or row["changed"] is not None]
    notes = ["Hosted providers do not say why a token missed, so their uncached tokens are unknown."]
    if total["first"] is not None and total["first"] < recent.since_ms:
        notes.append(
            f"Only the newest {MAX_COMPARED_REQUESTS:,} requests, from {format_instant(recent.since_ms)}, "
            "were compared across replicas, restarts and entities. Earlier ones have their own replica's "
            "cause, which may be first seen or changed prefix instead. "
            "Choose an earlier period to compare those."
        )
    return Report(
        "Why it missed",
        covered,
        [
            *_figures(total),
            Figure(
                "step_ms",
                "Timeline step",
                step,
                "duration",
                "The length of a row of the timeline.",
                detail=True,
            ),
        ],
        [
            Table("causes", "By cause", (_CAUSE, *counts), [row for row in rows if row["is_total"]], empty),
            Table(
                "projects",
                "By project, worst first",
                _PROJECTS,
                _projects(reader, filters, project_causes),
                covered.empty_message("requests"),
            ),
            Table("project_causes", "By project and cause", by_project, project_causes, empty, detail=True),
            Table(
                "details",
                "In detail",
                (_CAUSE, *counts, _DETAIL, _CHANGED),
                detailed,
                "No cause has a detail.",
            ),
            Table(
                "marks",
                "Releases, policy changes and flushes",
                (columns.AT, Column("kind", "Kind"), Column("what", "What")),
                timeline_markers(reader, filters),
                "None is recorded in this period.",
            ),
            Table(
                "timeline",
                "Hit rate over time",
                (Column("from_ms", "From", "time"), _PROMPT, _UNCACHED, _HIT_RATE),
                timeline,
                covered.empty_message("requests"),
                detail=True,
            ),
        ],
        notes,
    )


def _counted_sql(filters: Filters, cuts: Iterable[int] = ()) -> str:
    return f"""FROM {roll_up_sql("traffic", filters.period, cuts)}
        WHERE {filters.entity_condition("entity")} AND cached_known AND NOT decode_only AND NOT aggregate"""


def _total(reader: LedgerReader, filters: Filters) -> dict[str, Any]:
    return reader.row(
        f"SELECT {_SUMS}, min(first_ms) AS first, max(last_ms) AS last {_counted_sql(filters)}", filters
    )


def _figures(total: Mapping[str, Any]) -> list[Figure]:
    return [Figure.of(column, total) for column in (_PROMPT, _UNCACHED, _HIT_RATE)]


def _timeline(
    reader: LedgerReader, filters: Filters, first: int, last: int
) -> tuple[int, list[dict[str, Any]]]:
    """Returns the length of a step, and a row for each. A day begins at the reader's midnight."""
    step = next((each for each in _STEPS_MS if last - first <= each * _MAX_STEPS), DAY_MS)
    cuts: Iterable[int]
    if step == DAY_MS:
        days = LocalDays(reader, filters)
        start, cuts = days.start_sql, days.cuts
    else:
        start, cuts = f"first_ms // {step} * {step}", range(first // step * step, last + step, step)
    sql = f"SELECT {start} AS from_ms, {_SUMS} {_counted_sql(filters, cuts)} GROUP BY 1 ORDER BY 1"
    return step, reader.rows(sql, filters)


def _causes(
    reader: LedgerReader, filters: Filters, recent: ComparisonWindow, uncached: int
) -> list[dict[str, Any]]:
    """The newest misses get their final causes. Earlier ones keep their replica's, so they are rolled up.

    A row is a cause's total or one of its details, over all projects, or else a cause's total `by_project`.
    """
    period, chosen = filters.period, filters.where("entity")
    earlier = Period(period.start, max(min(recent.since_ms, period.end), period.start))
    with reader.scan_between(recent.since_ms, recent.until_ms):
        return reader.rows(
            f"""WITH newest AS MATERIALIZED (
                {final_causes_sql(f"{chosen} AND {recent.condition}", recent.condition)}
            ), earlier AS MATERIALIZED (
                FROM {roll_up_sql("misses", earlier)} WHERE {filters.entity_condition("entity")}
            )
            SELECT entity, project, grouping(entity) = 0 AS by_project, {_KIND}, is_total,
                sum(tokens) AS tokens, sum(requests) AS requests, sum(tokens) / $uncached AS share
            FROM (
                SELECT entity, project, {_KIND}, false AS is_total, tokens, first_of_detail AS requests
                FROM earlier
                UNION ALL SELECT entity, project, cause, NULL, NULL, NULL, true, tokens, first_of_cause
                FROM earlier
                UNION ALL SELECT entity, project, {_KIND}, false, sum(tokens), 1
                FROM newest GROUP BY entity, project, {_KIND}, log, entry
                UNION ALL SELECT entity, project, cause, NULL, NULL, NULL, true, sum(tokens), 1
                FROM newest GROUP BY entity, project, cause, log, entry
            ) GROUP BY GROUPING SETS (({_KIND}, is_total), ({_KIND}, is_total, entity, project))
            HAVING is_total OR NOT by_project ORDER BY tokens DESC, {_KIND}, entity, project""",
            filters,
            uncached=uncached,
        )


def _projects(
    reader: LedgerReader, filters: Filters, causes: Sequence[Mapping[str, Any]]
) -> list[dict[str, Any]]:
    """`causes` are each project's, the largest first."""
    largest = {
        (row["entity"], row["project"]): {"cause": row["cause"], "cause_tokens": row["tokens"]}
        for row in reversed(causes)
        if row["cause"] not in UNAVOIDABLE_CAUSES
    }
    rows = reader.rows(
        f"""SELECT entity, project, sum(requests) AS requests, {_SUMS} {_counted_sql(filters)}
        GROUP BY entity, project ORDER BY hit_rate NULLS LAST, uncached_tokens DESC, entity, project""",
        filters,
    )
    none = {"cause": None, "cause_tokens": None}
    return [row | largest.get((row["entity"], row["project"]), none) for row in rows]


def request_misses_table(
    reader: LedgerReader, request: str, receipt: PromptFingerprints | None = None
) -> Table:
    """Lists why one request, given by its handle, missed. The tokens add up to its uncached tokens."""
    when = Column("when_ms", "When", "time", "When the state was evicted, flushed or expired.", True)
    miss_columns = (columns.SEGMENT, columns.TYPE, _CAUSE, columns.TOKENS, _WHY, _DETAIL, _CHANGED, when)
    rows = [row | {"why": _describe_miss(row)} for row in request_misses(reader, request, receipt)]
    shown = [{column.key: row[column.key] for column in miss_columns} for row in rows]
    return Table("misses", "Why it missed", miss_columns, shown, "No token is known to have missed.")


def _describe_miss(row: Mapping[str, Any]) -> str:
    meaning = CAUSE_DESCRIPTIONS[row["cause"]].removesuffix(".")
    if row["changed"] is not None:
        meaning += f". The first change is in segment {row['changed']} ({row['changed_type']})"
    if row["detail"] not in (None, "", "kill_switch"):
        meaning += f": {row['detail'].replace('_', ' ')}"
    if row.get("when_ms"):
        meaning += f", at {format_instant(row['when_ms'])}"
    return f"{meaning}."
