"""The audit trail: a log's entries described in plain language, and the proof of any one of them."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from typing import Any

import msgspec

from cacheledger.core.entries import ADMIN_LOG, LOCAL_LOG
from cacheledger.core.errors import CheckFailed, NotFound
from cacheledger.core.proofs.notes import open_checkpoint
from cacheledger.core.proofs.paths import check_inclusion, prove_inclusion
from cacheledger.core.proofs.tree import leaf_hashes
from cacheledger.core.times import Period
from ledger.access import Principal
from ledger.analytics.coverage import coverage
from ledger.analytics.projections.tables import TABLES
from ledger.analytics.reader import NO_FILTERS, Filters, LedgerReader, recorded_table
from ledger.analytics.visible_engines import visible_engines
from ledger.reports import columns
from ledger.reports.action_descriptions import describe_action
from ledger.reports.compliance.action_selector import ActionSelector
from ledger.reports.descriptions import describe_event, entity_names
from ledger.reports.finance.load_changes import CHANGES_BY_KIND, describe_loads
from ledger.reports.model import FIRST_PAGE, Column, Figure, Page, Report, Table
from ledger.store import checkpoints, expiries, logs
from ledger.store.archive_files import EntryExpired

_COLUMNS = (
    columns.ENTRY,
    Column("at_ms", "Time", "time", "An action's by the ledger's clock, and an event's by its engine's."),
    Column("kind", "Kind", "text", "The type of event or action.", True),
    Column("source", "From", "text", "The author of an action, or the engine that reported an event."),
    Column("words", "What happened"),
    *columns.as_details(
        columns.REQUEST,
        columns.POLICY,
        Column("received_ms", "Received", "time", "By the ledger's clock."),
        columns.LOG,
    ),
)
_ONLY_NAMED = (
    "Actions that name none of the chosen entities, such as a change of policy or rates, are left out."
)
_ONLY_OWN = "These are the actions that concern your entities alone, and that your rights cover."
_TABLES_WITH_ONE_ROW_PER_ENTRY = (
    "hits",
    "aggregates",
    "decode_hits",
    "reuses",
    "stores",
    "evictions",
    "starts",
    "notices",
)


def visible_logs(reader: LedgerReader) -> list[str]:
    """Logs of events come first. A limited viewer gets its part of the admin log from `action_trail`."""
    names = [log for log in reader.sizes if log != ADMIN_LOG] or [LOCAL_LOG]
    return [*names, ADMIN_LOG] if reader.viewer.entities is None else names


def audit_trail(
    reader: LedgerReader,
    filters: Filters = NO_FILTERS,
    page: Page = FIRST_PAGE,
    log: str | None = None,
    entry: int | None = None,
) -> Report:
    """The newest entries first, or the proof of one `entry`.

    A filter or a viewer's limit leaves out heartbeats.
    """
    if entry is not None:
        return verify_entry(reader, log, entry)
    log = _resolve_log(reader, log)
    if log == ADMIN_LOG:
        return _actions(reader, filters, page, ActionSelector(reader, {}).entries(filters), log_title(log))
    expired = _expired(reader, log)
    size = max(reader.positions.get(log, 0), expired)
    if (filters.period, filters.entities, reader.viewer.entities) == (Period(), (), None):
        total = size - expired
        rows = list(
            _rows(reader, log, range(size - 1, expired - 1, -1)[page.offset : page.offset + page.size])
        )
    else:
        entries, where = _visible_entries_sql(reader, filters), _query_parameters(reader, log)
        total = reader.row(f"SELECT count(*) AS total FROM ({entries})", filters, **where)["total"]
        chosen = f"FROM ({entries}) ORDER BY entry DESC LIMIT $size OFFSET $skipped"
        found = reader.rows(chosen, filters, **where, size=page.size, skipped=page.offset)
        rows = list(_rows(reader, log, [row["entry"] for row in found]))
    table = Table("entries", f"{log_title(log)}, newest first", _COLUMNS, rows, "No entries.", page, total)
    notes = [f"The log's first {expired:,} entries have expired."] if expired else []
    return Report("Audit trail", coverage(reader, filters), [], [table], notes)


def log_title(log: str) -> str:
    return {ADMIN_LOG: "All actions", LOCAL_LOG: "Engine events"}.get(log, f"Engine events, {log}")


def action_trail(
    reader: LedgerReader,
    principal: Principal,
    filters: Filters = NO_FILTERS,
    page: Page = FIRST_PAGE,
    automatic: bool = False,
    entry: int | None = None,
) -> Report:
    """The admin actions that the principal may see, or the proof of one `entry`."""
    selector = ActionSelector(reader, principal.rights)
    if entry is None:
        title = log_title(ADMIN_LOG) if automatic else "People's actions"
        return _actions(reader, filters, page, selector.entries(filters, by_people=not automatic), title)
    if not (0 <= entry < reader.sizes.get(ADMIN_LOG, 0) and selector.is_visible(entry)):
        raise NotFound(f"log {ADMIN_LOG} has no entry {entry}")
    return _prove(reader, ADMIN_LOG, entry)


def _actions(reader: LedgerReader, filters: Filters, page: Page, shown: list[int], title: str) -> Report:
    # What a sheet changed is left out under an entity filter, since it may be about any of its entities.
    rows = list(_rows(reader, ADMIN_LOG, shown[page.offset : page.offset + page.size], not filters.entities))
    empty = "No such action is recorded in this period."
    table = Table("entries", f"{title}, newest first", _COLUMNS, rows, empty, page, len(shown))
    notes = [_ONLY_NAMED] * bool(filters.entities) + [_ONLY_OWN] * (reader.viewer.entities is not None)
    return Report("Audit trail", coverage(reader, filters), [], [table], notes)


def verify_entry(reader: LedgerReader, log: str | None, entry: int) -> Report:
    """Proves the entry's stored bytes against the last signed checkpoint. `verified` holds the result."""
    log = _resolve_log(reader, log)
    if 0 <= entry < _expired(reader, log):
        raise EntryExpired(log, entry)
    known = 0 <= entry < reader.sizes.get(log, 0)
    if known and reader.viewer.entities is not None:
        visible = f"FROM ({_visible_entries_sql(reader, NO_FILTERS)}) WHERE entry = $entry"
        known = bool(reader.rows(visible, entry=entry, **_query_parameters(reader, log)))
    if not known:
        raise NotFound(f"log {log} has no entry {entry}")
    return _prove(reader, log, entry)


def _prove(reader: LedgerReader, log: str, entry: int) -> Report:
    verifiers = reader.ledger.verifiers()
    verified: bool | None = None
    rows = []
    with reader.ledger.database.reading() as connection:
        signed = checkpoints.latest(connection, log)
        try:
            leaves = logs.leaves(connection, log, entry, entry + 1)
            if not leaves:
                raise CheckFailed("it is missing from the log")
            if signed is None or entry >= signed.size:
                result = "The ledger has not signed this entry yet."
            else:
                checkpoint = open_checkpoint(signed.note, verifiers)
                if checkpoint.origin != f"{checkpoints.ledger_name(connection)}/{log}":
                    raise CheckFailed(f"the checkpoint is for {checkpoint.origin}")
                proof = prove_inclusion(entry, checkpoint.size, logs.node_reader(connection, log))
                check_inclusion(entry, checkpoint.size, leaf_hashes(leaves)[0], proof, checkpoint.root)
                verified = True
                result = f"It is unchanged since the ledger signed it, as one of {checkpoint.size:,} entries."
            rows = [_row(reader, log, entry, leaves[0], entity_names(reader.policies))]
        except CheckFailed as error:
            verified, result = False, f"The entry could not be proved: {error}."
    rows = [_with_changes(row, partial(describe_loads, reader)) for row in rows]
    figures = [
        Figure(
            "verified", "Verified", verified, "flag", "Its hash leads to a root that the ledger's key signed."
        ),
        Figure("result", "Result", result, "text"),
        Figure(
            "signed_at",
            "Signed",
            signed.signed_at if signed else None,
            "time",
            "The time of the newest checkpoint.",
        ),
    ]
    note = (
        "This does not show that every event reached the ledger. Coverage says what is known to be missing."
    )
    table = Table("entries", log_title(log), _COLUMNS, rows, "What is stored cannot be trusted.")
    return Report(f"Entry {entry}", coverage(reader), figures, [table], [note])


def _expired(reader: LedgerReader, log: str) -> int:
    with reader.ledger.database.reading() as connection:
        return expiries.latest(connection).sizes.get(log, 0)


def _resolve_log(reader: LedgerReader, log: str | None) -> str:
    names = visible_logs(reader)
    if log is not None and log not in names:
        raise NotFound(f"there is no log {log!r}; the logs are: {', '.join(names)}")
    return log or names[0]


def _query_parameters(reader: LedgerReader, log: str) -> dict[str, Any]:
    return {"log": log, "engines": sorted(visible_engines(reader) or ())}


def _visible_entries_sql(reader: LedgerReader, filters: Filters) -> str:
    """An engine's own events name no entity, so a limited viewer sees only those of its own engines."""
    own = "" if reader.viewer.entities is None else "AND list_contains($engines::VARCHAR[], engine)"
    return " UNION ALL ".join(
        f"SELECT entry FROM {recorded_table(name)} WHERE log = $log AND {filters.where(*TABLES[name].sides)} "
        + ("" if TABLES[name].sides else own)
        for name in _TABLES_WITH_ONE_ROW_PER_ENTRY
    )


def _rows(
    reader: LedgerReader, log: str, entries: Iterable[int], with_changes: bool = True
) -> Iterator[dict[str, Any]]:
    first, leaves, names = 0, list[bytes](), entity_names(reader.policies)
    changes = cache(partial(describe_loads, reader))
    with reader.ledger.database.reading() as connection:
        for entry in entries:
            if not 0 <= entry - first < len(leaves):
                bundle = next(logs.bundles(connection, log, entry, entry + 1), None)
                if bundle is None:
                    raise CheckFailed(f"log {log}: entry {entry} is missing; verify the whole ledger")
                first, leaves = bundle.first, bundle.leaves()
            row = _row(reader, log, entry, leaves[entry - first], names)
            yield _with_changes(row, changes) if with_changes else row


def _with_changes(row: dict[str, Any], changes: Callable[[str], dict[int, str]]) -> dict[str, Any]:
    """Adds what a load of a sheet changed, which its entry alone does not say."""
    if row["kind"] in CHANGES_BY_KIND and (changed := changes(row["kind"]).get(row["entry"])):
        row["words"] += f" {changed}"
    return row


def _row(reader: LedgerReader, log: str, index: int, leaf: bytes, names: dict[str, str]) -> dict[str, Any]:
    entry = msgspec.json.decode(leaf)
    event = entry["event"]
    if log == ADMIN_LOG and reader.viewer.entities is not None and "source" in event:
        event["source"] = "a file or form"  # A file's name may mention another entity.
    return {
        "log": log,
        "entry": index,
        "at_ms": entry["received"] if log == ADMIN_LOG else event["at"],
        "received_ms": entry["received"],
        "kind": event["kind"],
        "source": entry.get("engine") or entry.get("author"),
        "words": (describe_action if log == ADMIN_LOG else describe_event)(entry, names),
        "request": event.get("request") or event.get("writer"),
        "policy": None if log == ADMIN_LOG else entry.get("policy", 0),
    }
