"""Where the ledger itself is hosted, and whether it may hold each entity's events.

Holding data is a state, not an event. It is evaluated on request, once for each entity and interval in
which the policy gives the same result, so it adds no entries and no work to the fold.
"""

from datetime import date
from typing import Any

from cacheledger.core.policy.model import PolicyHistory, find_permission
from cacheledger.core.policy.permissions import last_expired_permission, permission_terms
from cacheledger.core.times import DAY_MS, to_datetime, to_ms
from ledger.analytics.projections.rollups.sums import roll_up_sql
from ledger.analytics.reader import Filters, LedgerReader

RESIDENCY_CODE = "ledger_residency"
EXPLANATIONS = {
    "violation": "The ledger holds records of an entity that may not send them to where it is hosted.",
    "unknown": "The ledger holds records whose owner's jurisdiction is not known.",
}
CERTAINTIES = {"no_permission": "violation", "after_expiry": "violation", "place_unknown": "unknown"}


def residency_findings(
    reader: LedgerReader, filters: Filters, draft: PolicyHistory | None = None
) -> list[dict[str, Any]]:
    """Returns a finding for each entity and interval, with the keys of the findings report's groups."""
    policies = draft or reader.policies
    if not any(each.policy.ledger.jurisdiction for each in policies.versions):
        return []
    end = min(filters.period.end - 1, reader.now)
    return [
        {
            "code": RESIDENCY_CODE,
            "certainty": certainty,
            "outcome": "detected",
            "owner": row["entity"],
            "owner_place": row["entity_place"],
            "findings": 1,
            "first_ms": row["since_ms"],
            "last_ms": row["until_ms"] or end,
            "explanation": EXPLANATIONS[certainty],
        }
        for row in residency_intervals(reader, filters, policies)
        if row["ledger_place"] and (certainty := CERTAINTIES.get(row["state"]))
    ]


def residency_intervals(
    reader: LedgerReader, filters: Filters, policies: PolicyHistory
) -> list[dict[str, Any]]:
    held = reader.rows(
        f"""SELECT entity, min(first_ms) AS first_ms FROM {roll_up_sql("named_entities")}
        WHERE first_ms < $end_ms AND {filters.entity_condition("entity")} GROUP BY ALL ORDER BY ALL""",
        filters,
    )
    changes = _change_times(policies)
    end = min(filters.period.end, reader.now + 1)
    rows: list[dict[str, Any]] = []
    for each in held:
        start = max(each["first_ms"], filters.period.start)
        last: dict[str, Any] | None = None
        for at in (start, *(change for change in changes if start < change < end)):
            status = _residency_at(policies, each["entity"], at)
            if status != last:
                if last:
                    rows[-1]["until_ms"] = at
                rows.append(status | {"since_ms": at, "until_ms": None})
                last = status
    return sorted(rows, key=lambda row: CERTAINTIES.get(row["state"], ""), reverse=True)


def _change_times(policies: PolicyHistory) -> list[int]:
    """Returns every time at which an entity's residency status may change."""
    permissions = {each for version in policies.versions for each in version.policy.transfers}
    return sorted(
        {*policies.starts()}
        | {to_ms(each.valid_from) for each in permissions if each.valid_from > date.min}
        | {to_ms(each.valid_until) + DAY_MS for each in permissions}
    )


def _residency_at(policies: PolicyHistory, entity: str | None, at: int) -> dict[str, Any]:
    policy, day = policies.at(at).policy, to_datetime(at).date()
    source, target, sensitivity = (
        policy.entity_place(entity),
        policy.ledger.jurisdiction,
        policy.ledger.sensitivity,
    )
    permission = None
    if source is None or target is None:
        state = "place_unknown"
    elif source == target:
        state = "same_place"
    elif permission := find_permission(policy.transfers, source, target, sensitivity, day):
        state = "permitted"
    else:
        permission = last_expired_permission(policy, source, target, sensitivity, day)
        state = "after_expiry" if permission else "no_permission"
    return {
        "entity": entity,
        "entity_place": source,
        "ledger_place": target,
        "state": state,
    } | permission_terms(permission)
