"""The transfer register: what left its owner's jurisdiction, and under which permission."""

from collections import defaultdict
from datetime import date
from typing import Any, get_args

from cacheledger.core.policy.model import Permission
from cacheledger.core.policy.permissions import last_expired_permission, permission_terms
from cacheledger.core.scopes import Sensitivity
from cacheledger.core.times import DAY_MS, to_datetime
from ledger.analytics.coverage import coverage
from ledger.analytics.projections.rollups.sums import roll_up_sql
from ledger.analytics.reader import NO_FILTERS, Filters, LedgerReader
from ledger.analytics.severity import FindingKind
from ledger.reports import columns, row_filters
from ledger.reports.model import FIRST_PAGE, Column, Figure, Page, Report, Table

SOON_DAYS = 30
IS_RESIDENCY_FINDING = "(code LIKE 'residency%' OR code = 'writer_unknown')"
"""SQL for the findings that, where undecided, may hide a transfer."""

_FROM = Column("from_place", "From", "text", "The owner's jurisdiction.")
_TO = Column("to_place", "To", "text", "The engine's jurisdiction, or the recipient's.")
_PERMISSION = Column("permission", "Permission", "text", "The one relied on, or the one that had expired.")
_BASIS = Column("basis", "Basis", "text", "The policy's own words. The ledger does not judge them.")
_UNTIL = Column("valid_until", "Valid until", "id", "Its last day in UTC. Empty where it has no end.")
_STATE = Column("state", "Status", "text", "Permitted, sent after the permission's expiry, or no permission.")
_KEYS = (_FROM, _TO, columns.OWNER, columns.SENSITIVITY, _STATE, _PERMISSION, _BASIS, _UNTIL)
_TRANSFER_KINDS = {
    "stored": "Written to a cache abroad, whether or not it was ever reused. Each copy counts.",
    "reused": "Served from a cache abroad.",
    "uncached": "Processed abroad, and kept out of the cache.",
    "hosted": "Sent to a hosted provider abroad.",
    "shared": "Served to another entity in that jurisdiction.",
}
_WAY_LABELS = {
    "stored": "Stored abroad",
    "reused": "Reused abroad",
    "uncached": "Processed abroad",
    "hosted": "Sent to a provider",
    "shared": "Shared abroad",
}
_SUMS = (
    Column("transfers", "Transfers", "count", "Each time that a part of a prompt went abroad is one.", True),
    Column(
        "tokens", "Tokens", "tokens", "Of every transfer, so a token that is stored and reused counts twice."
    ),
    *(
        Column(f"{way}_tokens", _WAY_LABELS[way], "tokens", words, True)
        for way, words in _TRANSFER_KINDS.items()
    ),
)
_ENTRIES = (
    columns.AT,
    _FROM,
    _TO,
    columns.OWNER,
    columns.SENSITIVITY,
    Column("kind", "How", "text", "Stored, reused, uncached, hosted, or shared with another entity."),
    Column("permission", "Permission", "text", "The id of the permission in the policy."),
    columns.TOKENS,
    columns.LOG,
    columns.ENTRY,
    *columns.as_details(columns.TYPE, columns.REQUEST, columns.WRITER, columns.ENGINE, columns.POLICY),
)
_PERMISSIONS = (
    Column("permission", "Permission", "text", "The id of the permission in the policy."),
    _FROM,
    _TO,
    Column("sensitivities", "Sensitivities", "text", "The sensitivities that the permission covers."),
    _BASIS,
    Column("valid_from", "Valid from", "id", "Its first day in UTC. Empty if it has no start."),
    _UNTIL,
    Column("state", "Validity", "text", f"At the period's end, or now. Soon is within {SOON_DAYS} days."),
    Column("transfers", "Transfers under it", "count"),
)
_SOURCE = """(SELECT * REPLACE (
        CASE WHEN leg = 'consumer' THEN 'shared' WHEN kind = 'store' THEN 'stored'
            WHEN kind = 'decision' THEN 'uncached' WHEN kind = 'hit' THEN 'hosted' ELSE 'reused' END AS kind
    ), source AS from_place, target AS to_place FROM {})"""
CHOICES = {
    "status": ["permitted", "unpermitted"],
    "sensitivity": list(get_args(Sensitivity)),
    "way": list(_TRANSFER_KINDS),
}
_CONDITIONS = {
    **row_filters.equality_conditions("source", "target", "owner", "sensitivity", "permission"),
    "status": "(permission IS NOT NULL) = ($status = 'permitted')",
    "way": "kind = $way",
}


def transfers(
    reader: LedgerReader,
    filters: Filters = NO_FILTERS,
    page: Page = FIRST_PAGE,
    only: row_filters.RowFilter = row_filters.ALL_ROWS,
) -> Report:
    """Returns the register. `only` does not filter possible transfers, since too little is known of them."""
    jurisdictions = sorted(
        {place for each in reader.policies.versions for place in each.policy.jurisdictions}
    )
    row_filters.check_choices(only, CHOICES | {"source": jurisdictions, "target": jurisdictions})
    wanted = filters.where(*columns.PARTIES)
    condition = " AND ".join([wanted, *(_CONDITIONS[key] for key in only)])
    ways = ", ".join(
        f"coalesce(sum(tokens) FILTER (kind = '{way}'), 0) AS {way}_tokens" for way in _TRANSFER_KINDS
    )
    days = reader.rows(
        f"""SELECT from_place, to_place, owner, sensitivity, permission, policy, at_ms // {DAY_MS} AS day,
            sum(events) AS transfers, coalesce(sum(tokens), 0) AS tokens, {ways},
            min(first_ms) AS first_ms, max(last_ms) AS last_ms
        FROM {_SOURCE.format(roll_up_sql("transfers", filters.period))} WHERE {condition}
        GROUP BY ALL ORDER BY ALL""",
        filters,
        **only,
    )
    register = _register_rows(reader, days)
    undecided = reader.row(
        f"""SELECT coalesce(sum(entries), 0) AS entries FROM {roll_up_sql("findings", filters.period)}
        WHERE {wanted} AND certainty = 'unknown' AND outcome = 'detected' AND {IS_RESIDENCY_FINDING}""",
        filters,
    )["entries"]
    totals = {column.key: sum(row[column.key] for row in register) for column in _SUMS}
    unpermitted = sum(row["transfers"] for row in register if row["state"] != "permitted")
    figures = [
        Figure.of(_SUMS[0]._replace(detail=False), totals),
        Figure(
            "unpermitted",
            "Without permission",
            unpermitted,
            "count",
            "Transfers for which no permission was valid on the day.",
        ),
        Figure(
            "undecided",
            "Jurisdiction unknown",
            undecided,
            "count",
            "Possible transfers, where a jurisdiction is not known.",
        ),
        *(Figure.of(column, totals) for column in _SUMS[2:]),
    ]
    covered = coverage(reader, filters)
    empty = covered.empty_message("such transfers" if only else "transfers")
    if undecided:
        empty = (
            "Incomplete: an owner's or engine's jurisdiction is unknown, so transfers cannot be ruled out."
        )
    each_transfer = _SOURCE.format("transfers")
    entries = (
        columns.newest_first(reader, filters, page, each_transfer, condition, _ENTRIES, **only)
        if days
        else []
    )
    listed = _permission_rows(reader, filters, register)
    tables = [
        Table(
            "register",
            "Register",
            (*_KEYS, *_SUMS, *columns.FIRST_AND_LAST, columns.SEVERITY),
            register,
            empty,
        ),
        Table("permissions", "Permissions in the policy", _PERMISSIONS, listed, "The policy lists none."),
        Table(
            "entries",
            "Each transfer, newest first",
            _ENTRIES,
            entries,
            empty,
            page,
            totals["transfers"],
            violations={} if "status" in only else {"status": "unpermitted"},
        ),
    ]
    note = "Each transfer keeps the permission and terms of its day. Public data needs none, and is left out."
    return Report("Transfer register", covered, figures, tables, [note])


def _register_rows(reader: LedgerReader, days: list[dict[str, Any]]) -> list[dict[str, Any]]:
    policies = {each.version: each.policy for each in reader.policies.versions}
    lines = defaultdict(list)
    for row in days:
        policy = policies[row["policy"]]
        if row["permission"] is not None:
            relied_on = next(each for each in policy.transfers if each.id == row["permission"])
            row |= permission_terms(relied_on) | {"state": "permitted"}
        else:
            day = to_datetime(row["first_ms"]).date()
            old = last_expired_permission(policy, row["from_place"], row["to_place"], row["sensitivity"], day)
            row |= permission_terms(old) | {"state": "after_expiry" if old else "no_permission"}
        lines[tuple(row[column.key] for column in _KEYS)].append(row)
    register = [
        {column.key: group[0][column.key] for column in _KEYS}
        | {column.key: sum(row[column.key] for row in group) for column in _SUMS}
        | {"first_ms": min(row["first_ms"] for row in group), "last_ms": max(row["last_ms"] for row in group)}
        for group in lines.values()
    ]
    permitted = [row | {"severity": None} for row in register if row["state"] == "permitted"]
    unpermitted = sorted(
        (row for row in register if row["state"] != "permitted"), key=lambda row: _kind(row).rank
    )
    return [*(row | {"severity": _kind(row).severity} for row in unpermitted), *permitted]


def _kind(row: dict[str, Any]) -> FindingKind:
    return FindingKind(
        "residency_consumer" if row["shared_tokens"] else "residency_stored", row["sensitivity"]
    )


def _permission_rows(
    reader: LedgerReader, filters: Filters, register: list[dict[str, Any]]
) -> list[dict[str, Any]]:
    """Lists the policy's permissions. For some entities only, those that lead out of their jurisdictions."""
    at = min(filters.period.end - 1, reader.now)
    policy, today = reader.policies.at(at).policy, to_datetime(at).date()
    limits = [each for each in (filters.entities or None, reader.viewer.entities) if each is not None]
    return [
        permission_terms(each)
        | {
            "from_place": each.source,
            "to_place": each.target,
            "sensitivities": list(each.sensitivities),
            "valid_from": None if each.valid_from == date.min else each.valid_from.isoformat(),
            "state": _validity(each, today),
            "transfers": sum(
                row["transfers"]
                for row in register
                if (row["permission"], row["state"]) == (each.id, "permitted")
            ),
        }
        for each in policy.transfers
        if all(each.source in map(policy.entity_place, entities) for entities in limits)
    ]


def _validity(permission: Permission, today: date) -> str:
    if permission.valid_until < today:
        return "expired"
    if permission.valid_from > today:
        return "not_yet_valid"
    return "ends_soon" if (permission.valid_until - today).days < SOON_DAYS else "valid"
