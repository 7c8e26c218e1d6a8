"""All that the ledger holds about one person, in a form that can be handed to them.

Only their own requests are listed. All else is summed by entity, jurisdiction and label, so that no other
person, no other person's request and no document is named.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from msgspec import structs

from ledger.access import Principal
from ledger.analytics.coverage import coverage
from ledger.analytics.reader import NO_FILTERS, Filters, LedgerReader
from ledger.reports import columns
from ledger.reports.engineering.application_records import records_sent_with
from ledger.reports.model import MAX_PAGE_ROWS, Column, Figure, Page, Report, Table
from ledger.services.controls.subjects import PersonLookedUp, linked_handles
from ledger.services.privacy.lookups import LookUp, look_up

ALL_ROWS = Page(1, MAX_PAGE_ROWS)

_UNCACHED = """kind = 'decision' AND (request, owner, sensitivity) IN (
    SELECT (request, owner, sensitivity) FROM segments WHERE {theirs})"""
"""A transfer that an engine abroad did not cache names no person, so it is found through its request."""
_ROLE = Column(
    "role", "Role", "text", "User: they sent it. Data subject: someone else's request was about them."
)
_IDS = (
    Column(
        "request_id", "Request id", "id", "The id that the application was given, unless it has been erased."
    ),
    Column(
        "trace_id",
        "Trace id",
        "id",
        "The W3C trace id that the caller sent, unless it has been erased.",
        detail=True,
    ),
)
_REQUESTS = (
    columns.AT,
    columns.REQUEST._replace(detail=True),
    Column("project", "Project", "text", "The project or application that sent the request."),
    Column("model", "Model"),
    columns.ENGINE,
    Column("prompt_tokens", "Tokens sent", "tokens", "The length of the request, with what was reused."),
    Column("cached_tokens", "Of those, tokens reused", "tokens", "The part that came from the cache."),
    *columns.as_details(
        Column("output_tokens", "Output tokens", "tokens", "The tokens that the model generated."),
        Column("agent", "Agent", "text", "The agent that the caller's context named."),
        Column("population", "User group"),
        columns.LOG,
        columns.ENTRY,
    ),
)
_SUMS = (
    Column("times", "Times", "count", "How many records are summed in this row."),
    columns.TOKENS,
    Column("first_ms", "First", "time"),
    Column("last_ms", "Last", "time"),
)
_DERIVED = {
    "role": "if(list_contains($handles::VARCHAR[], person), 'User', 'Data subject')",
    "from_place": "source",
    "to_place": "target",
    "served": """CASE WHEN consumer_person IS NULL THEN 'No named user'
        WHEN list_contains($handles::VARCHAR[], consumer_person) THEN 'Themselves' ELSE 'Someone else' END""",
}
_SERVED = (
    columns.RECIPIENT,
    Column(
        "served",
        "Served to",
        "text",
        "Whether the recipient's user was this person, someone else, or not named.",
    ),
    columns.RECIPIENT_PLACE,
    columns.SENSITIVITY,
)
_TRANSFER = (
    *columns.as_details(Column("source", "From (id)"), Column("target", "To (id)")),
    Column("permission", "Permission relied on"),
)
_TRANSFER_PLACES = (Column("from_place", "From"), Column("to_place", "To"))
_STORAGE = (columns.ENGINE, columns.ENGINE_PLACE, columns.TIER)
_SUMMARY_TABLES = (
    (
        "data",
        "Their data, by kind",
        "segments",
        (_ROLE, columns.TYPE, columns.SENSITIVITY, columns.SCOPE),
    ),
    ("stored", "Where it was kept in a cache", "stores", _STORAGE),
    (
        "evicted",
        "When it left the cache",
        "evictions",
        (
            columns.ENGINE,
            columns.TIER,
            Column("cause", "Why"),
        ),
    ),
    (
        "recipients",
        "Whose requests reused it",
        "reuses",
        (
            *_SERVED,
            Column("violation", "Broke a rule", "flag", "Whether the reuse broke the policy then in force."),
        ),
    ),
    (
        "transfers",
        "Transfers across borders",
        "transfers",
        (*_TRANSFER, columns.SENSITIVITY, *_TRANSFER_PLACES),
    ),
)
_NOTES = (
    "The ledger holds no text of any prompt or answer.",
    "What an engine holds in memory is also gone when it stops, which is not listed as leaving the cache.",
    "Reuse passes on no text. Whoever reused the data had sent the same words themselves.",
    "Text that a whole project or entity shares, such as its standing instructions or a handbook, counts as "
    "theirs here if their request put it in the cache.",
    "The Excel and JSON files of this extract add technical details of each request, such as its trace id.",
)
_INTRODUCTION = (
    "This lists what our records hold about the person named above. It names nobody else.",
    "When someone uses an AI service, the server that answers (an engine) keeps a working copy of the "
    "request for a while, in a cache. A later request that begins with the same words reuses that copy, and "
    "is answered faster. Our records (the ledger) say when that happened, where and for whom. They hold none "
    "of the words.",
    "Sizes are in tokens. A token is a word or a part of one.",
)
_HOSTED_NOTE = (
    "Usage imported from hosted providers names no person, so any requests of theirs to a provider, and the "
    "transfers that those made, are not listed."
)


def extract_report(
    reader: LedgerReader,
    principal: Principal,
    entity: str,
    person: str,
    filters: Filters,
    page: Page,
    found: LookUp | None = None,
) -> Report:
    """Returns the person's extract. Without `found` it looks them up, which is recorded."""
    found = found or look_up(reader.ledger, principal, "person", entity, person, purpose="extract")
    reader.viewer.check(entity)
    report = extract(reader, found.handles, filters, page)
    report = replace(
        report,
        coverage=structs.replace(report.coverage, entities=(entity,)),
        subject={"Person": person.strip()},
        resolved={"found": found},
    )
    if found.near_miss is None:
        return report
    hint = f"Near miss: {found.near_miss}."
    return replace(report, notes=[hint, *report.notes], file_warnings=[*report.file_warnings, hint])


def extract(
    reader: LedgerReader, handles: Sequence[str], filters: Filters = NO_FILTERS, page: Page = ALL_ROWS
) -> Report:
    """The extract for handles from `look_up`. It ignores the entity filter, and pages `requests`."""
    filters, handles = Filters(filters.period, zone=filters.zone), linked_handles(reader.ledger, handles)
    covered = coverage(reader, filters)
    listed, named = columns.in_list_sql(handles)
    own = f"person IN ({listed}) AND {filters.where()}"
    rows = reader.rows(
        f"""SELECT {", ".join(column.key for column in _REQUESTS)}, entity FROM hits WHERE {own}
        ORDER BY at_ms DESC, log, entry DESC LIMIT $size OFFSET $skipped""",
        filters,
        size=page.size,
        skipped=page.offset,
        **named,
    )
    total = reader.row(f"SELECT count(*) AS total FROM hits WHERE {own}", filters, **named)["total"]
    ids = reader.rows(
        "SELECT request, request_id, trace_id FROM private WHERE request IN (SELECT unnest($own::VARCHAR[]))",
        own=[row["request"] for row in rows],
    )
    by_request: dict[Any, dict[str, Any]] = {row["request"]: row for row in ids}
    rows = [{"request_id": None, "trace_id": None} | row | by_request.get(row["request"], {}) for row in rows]
    request_columns = (*_REQUESTS[:2], *_IDS, *_REQUESTS[2:])
    tables = [
        Table(
            "requests",
            "Their requests",
            request_columns,
            rows,
            covered.empty_message("requests"),
            page,
            total,
        )
    ]
    with reader.unrestricted() as whole:  # The person must get the same totals, whoever prepares the extract.
        for key, title, source, by in _SUMMARY_TABLES:
            sums = _summary_rows(whole, filters, list(handles), source, by)
            tables.append(
                Table(key, title, (*by, *_SUMS), sums, covered.empty_message("events of this kind"))
            )
    look_ups = [
        {"at_ms": each.at, "purpose": each.act.purpose}
        for each in reversed(reader.ledger.admin_actions(PersonLookedUp))
        if {*each.act.aim.people} & {*handles} and each.at in filters.period
    ]
    look_up_columns = (Column("at_ms", "Time", "time"), Column("purpose", "For"))
    tables.append(
        Table("look_ups", "Look-ups of them by our staff", look_up_columns, look_ups, "Never in this period.")
    )
    tables.append(records_sent_with(reader, [row["request"] for row in rows]))
    figures = [
        Figure("found", "Found in the records", bool(handles), "flag"),
        Figure(
            "handles",
            "Their reference in the ledger",
            ", ".join(handles) or None,
            "id",
            "The random code (handle) that stands for them: one for each pseudonym key.",
            detail=True,
        ),
        Figure("own_requests", "Their requests", total),
    ]
    warnings = (
        []
        if handles
        else ["No such person is known. Check the id's letter case. They may also have been erased."]
    )
    notes = list(warnings)
    if any(boot.origin == "provider" for boot in reader.boots):
        notes.append(_HOSTED_NOTE)
    return Report(
        "Personal data extract",
        covered,
        figures,
        tables,
        [*notes, *_NOTES],
        file_warnings=warnings,
        introduction=[*warnings, *_INTRODUCTION],
    )


def _summary_rows(
    reader: LedgerReader, filters: Filters, handles: list[str], source: str, by: Sequence[Column]
) -> list[dict[str, Any]]:
    keys = ", ".join(f"{_DERIVED.get(each.key, each.key)} AS {each.key}" for each in by)
    listed, named = columns.in_list_sql(handles)
    user, subject = f"person IN ({listed})", columns.has_subject_sql(named)
    # As separate queries, the first condition is applied during the scan, and the second runs only if needed.
    conditions = [user]
    if reader.rows(f"SELECT 1 FROM {source} WHERE {subject} LIMIT 1", **named):
        conditions.append(f"{subject} AND ({user}) IS NOT TRUE")
    if source == "transfers" and reader.rows("SELECT 1 FROM transfers WHERE kind = 'decision' LIMIT 1"):
        theirs = f"({user} OR ({subject}))"
        conditions.append(f"{_UNCACHED.format(theirs=theirs)} AND {theirs} IS NOT TRUE")
    rows = " UNION ALL ".join(
        f"FROM {source} WHERE {condition} AND {filters.where()}" for condition in conditions
    )
    return reader.rows(
        f"""SELECT {keys}, count(*) AS times, sum(tokens) AS tokens, min(at_ms) AS first_ms,
            max(at_ms) AS last_ms
        FROM ({rows}) GROUP BY ALL ORDER BY ALL""",
        filters,
        handles=handles,
        **named,
    )
