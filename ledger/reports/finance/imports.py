"""The imports of hosted usage: what each held, who owns it now, and what was done to it."""

from collections import defaultdict
from typing import Any

from cacheledger.core.times import Period
from ledger.analytics.coverage import coverage
from ledger.analytics.imports import ImportMoved, ImportVoided, UsageImported
from ledger.analytics.projections.rollups.sums import roll_up_sql
from ledger.analytics.reader import NO_FILTERS, Filters, LedgerReader
from ledger.reports import columns
from ledger.reports.model import Column, Report, Table

_IMPORT = Column("import_id", "Import", "id", "The id by which it is voided or moved.")
_IMPORTS = (
    _IMPORT,
    Column("provider", "Provider"),
    Column("source", "File"),
    Column("status", "Status", "text", "Counted, moved, void or unfinished."),
    Column("entity", "Entity", "text", "Who owns this part of the import now."),
    Column("project", "Project"),
    Column("tokens", "Tokens", "tokens", "Prompt and output, as the files give them."),
    Column("counted_tokens", "Counted", "tokens", "Less what is void, or is counted from a finer source."),
    *columns.FIRST_AND_LAST,
    *columns.as_details(Column("imported_ms", "Imported", "time"), Column("author", "By")),
)
_CHANGES = (
    Column("at_ms", "Time", "time"),
    _IMPORT,
    Column("change", "Change"),
    Column("author", "By"),
    Column("reason", "Reason"),
)


def imports(reader: LedgerReader, filters: Filters = NO_FILTERS) -> Report:
    """A row for each import and owner. Files' names and the changes need access to all entities."""
    limit, moved = reader.viewer.entities, dict(reader.corrections.moved)
    with reader.unrestricted() as whole:
        recorded = whole.rows(
            f"""SELECT boot, engine, entity, project, sum(tokens) AS tokens, min(first_ms) AS first_ms,
                max(last_ms) AS last_ms
            FROM {roll_up_sql("imports")} GROUP BY ALL ORDER BY first_ms DESC, boot, entity, project"""
        )
    counted = {
        (row["boot"], row["entity"], row["project"]): row["tokens"]
        for row in reader.rows(
            f"""SELECT boot, entity, project, sum(prompt + output) AS tokens
            FROM {roll_up_sql("hosted_usage")}
            GROUP BY ALL"""
        )
    }
    parts = defaultdict(list)
    for row in recorded:
        owner = row["entity"], row["project"]
        now = moved.get((row["boot"], owner), owner)
        is_wanted = all(each is None or now[0] in each for each in (limit, filters.entities or None))
        if is_wanted and filters.period.overlaps(row["first_ms"], row["last_ms"]):
            parts[row["boot"], *now].append(row | {"moved": now != owner})
    files = {each.act.boot: each for each in reader.ledger.admin_actions(UsageImported) if limit is None}
    finished = {each.boot for each in reader.boots if each.stopped}
    rows = []
    for (boot, entity, project), group in parts.items():
        status = "moved" if any(row["moved"] for row in group) else "counted"
        file = files.get(boot)
        rows.append(
            {
                "import_id": boot,
                "provider": group[0]["engine"],
                "source": file and file.act.source,
                "status": "void"
                if boot in reader.corrections.voided
                else status
                if boot in finished
                else "unfinished",
                "entity": entity,
                "project": project,
                "tokens": sum(row["tokens"] for row in group),
                "counted_tokens": counted.get((boot, entity, project), 0),
                "first_ms": min(row["first_ms"] for row in group),
                "last_ms": max(row["last_ms"] for row in group),
                "imported_ms": file and file.at,
                "author": file and file.author,
            }
        )
    changes = _changes(reader, {row["import_id"] for row in rows}) if limit is None else []
    empty = f"No usage has been imported{'' if filters.period == Period() else ' for this period'}."
    tables = [
        Table("imports", "Imports, by payer", _IMPORTS, rows, empty),
        Table("changes", "Changes", _CHANGES, changes, "No change is shown.", detail=not changes),
    ]
    return Report("Imported usage", coverage(reader, filters), tables=tables)


def _changes(reader: LedgerReader, boots: set[Any]) -> list[dict[str, Any]]:
    voids = [(each, "Voided") for each in reader.ledger.admin_actions(ImportVoided)]
    moves = [
        (each, f"Moved to {' / '.join(filter(None, (each.act.entity, each.act.project)))}")
        for each in reader.ledger.admin_actions(ImportMoved)
    ]
    recorded: list[tuple[Any, str]] = [*voids, *moves]
    return [
        {
            "at_ms": each.at,
            "import_id": each.act.boot,
            "change": change,
            "author": each.author,
            "reason": each.act.reason,
        }
        for each, change in sorted(recorded, key=lambda pair: -pair[0].entry)
        if each.act.boot in boots
    ]
