"""Columns that several reports share, so that each has one label and one definition."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ledger.analytics.reader import Filters, LedgerReader, referenced_views
from ledger.analytics.severity import SEVERITY_RULE
from ledger.reports.model import Column, Page

AT = Column("at_ms", "Time", "time", "By the engine's clock, which decides the period.")
OWNER = Column("owner", "Owner", "text", "The entity whose data it is.")
RECIPIENT = Column(
    "consumer", "Recipient", "text", "The entity whose request was served from the cache (the consumer)."
)
WRITER_ENTITY = Column(
    "writer_entity", "Writer", "text", "The entity whose request put the data in the cache."
)
REQUEST = Column("request", "Request", "id", "The ledger's own reference (handle) for the request.")
WRITER = Column("writer", "Writer's request", "id", "The request that put the data in the cache.")
ENGINE = Column("engine", "Engine", "text", "The service that runs the model, as the policy names it.")
REPLICA = Column("replica", "Server", "id", "Each server (replica) of an engine has a cache of its own.")
SEGMENT = Column("segment", "Segment", "id", "Its position in the prompt, from 0. The output comes last.")
TYPE = Column("type", "Content", "text", "What this part of the prompt is (its segment type).")
SENSITIVITY = Column(
    "sensitivity",
    "Sensitivity",
    "text",
    "The highest sensitivity in the prompt, up to and including this part.",
)
SCOPE = Column("scope", "Scope", "text", "Who may reuse it. Earlier parts of the prompt can narrow this.")
TIER = Column("tier", "Held in", "text", "The cache's tier: GPU memory, main memory or storage.")
TOKENS = Column("tokens", "Tokens", "tokens", "The amount of text. A token is a word or a part of one.")
OWNER_PLACE = Column(
    "owner_place", "Owner's jurisdiction", "text", "The owner's jurisdiction under the policy."
)
ENGINE_PLACE = Column(
    "engine_place", "Engine's jurisdiction", "text", "The engine's jurisdiction under the policy."
)
RECIPIENT_PLACE = Column(
    "consumer_place", "Recipient's jurisdiction", "text", "The recipient's jurisdiction under the policy."
)
POLICY = Column("policy", "Policy", "id", "The version in force at the time; 0 where there was none.")
LOG = Column("log", "Log", "id", "The append-only log that holds the entry.")
ENTRY = Column("entry", "Entry", "id", "Its number in the ledger, by which it can be proved unchanged.")

CERTAINTY = Column(
    "certainty", "Verdict", "text", "A violation, or undecided (unknown) if a fact is missing."
)
SEVERITY = Column("severity", "Severity", "text", SEVERITY_RULE)
FINDING = Column("code", "Finding", "text", "What the ledger found, by the rule's code.")
FINDINGS = Column(
    "findings", "Findings", "count", "Each stored or reused part of a prompt counts once for each writer."
)
OUTCOME = Column("outcome", "Outcome", "text", "Detected after it happened, or prevented.")
DAY = Column("day_ms", "Day", "time", "The start of the day, in the chosen time zone.")
FIRST_AND_LAST = (Column("first_ms", "First", "time"), Column("last_ms", "Last", "time"))
PARTIES = ("owner", "writer_entity", "consumer")
_FIRST_ROWS_SEARCHED = 20_000


def as_details(*columns: Column) -> list[Column]:
    return [column._replace(detail=True) for column in columns]


def in_list_sql(handles: Sequence[str]) -> tuple[str, dict[str, str]]:
    """Returns the SQL inside `IN (...)`, and its parameters. One for each handle is faster than a list."""
    named = {f"handle_{number}": handle for number, handle in enumerate(handles or [""])}
    return ", ".join(f"${name}::VARCHAR" for name in named), named


def has_subject_sql(named: Iterable[str]) -> str:
    """Returns an SQL condition that one of these parameters is a data subject. It lets DuckDB skip files."""
    return f"({' OR '.join(f'list_contains(subjects, ${name}::VARCHAR)' for name in named)})"


def newest_first(
    reader: LedgerReader,
    filters: Filters,
    page: Page,
    table: str,
    condition: str,
    columns: Sequence[Column],
    **parameters: object,
) -> list[dict[str, object]]:
    """Returns one page of a projected table's rows, newest first, in a stable order."""
    values = {**parameters, "size": page.size, "skipped": page.offset}
    return newest_rows(reader, filters, table, condition, columns, values)


def newest_rows(
    reader: LedgerReader,
    filters: Filters,
    table: str,
    condition: str,
    columns: Sequence[Column],
    values: Mapping[str, Any],
) -> list[dict[str, Any]]:
    """Like `newest_first`, for any run of rows. `values` has its `size`, and how many are `skipped`."""
    keys = ", ".join(column.key for column in columns)
    oldest = _oldest_on_page(reader, filters, table, condition, values)
    if oldest is None:
        return []
    with reader.scan_between(oldest, filters.period.end - 1):
        return reader.rows(
            f"""SELECT {keys} FROM {table} WHERE {condition} AND at_ms >= {oldest}
            ORDER BY at_ms DESC, log, entry DESC, {keys} LIMIT $size OFFSET $skipped""",
            filters,
            **values,
        )


def _oldest_on_page(
    reader: LedgerReader,
    filters: Filters,
    table: str,
    condition: str,
    values: Mapping[str, Any],
) -> int | None:
    """Sorts the times alone, of ever more of the newest files, until they fill the page."""
    until, rows = filters.period.end - 1, values["skipped"] + _FIRST_ROWS_SEARCHED
    while True:
        floor = max(
            (reader.start_of_last_rows(name, rows, until) for name in referenced_views(table)), default=0
        )
        is_whole = floor <= filters.period.start
        with reader.scan_between(filters.period.start if is_whole else floor, until):
            found = reader.row(
                f"""SELECT min(at_ms) AS oldest, count(*) = $size AS is_full FROM (
                    SELECT at_ms FROM {table} WHERE {condition} AND at_ms >= {0 if is_whole else floor}
                    ORDER BY at_ms DESC LIMIT $size OFFSET $skipped)""",
                filters,
                **values,
            )
        if found["is_full"] or is_whole:
            oldest: int | None = found["oldest"]
            return oldest
        rows *= 8
