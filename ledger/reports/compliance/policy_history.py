"""The versions of the policy: their list, and each one's rules and reception by the engines."""

from collections import defaultdict
from dataclasses import replace

from cacheledger.core.entries import PolicyApplied
from cacheledger.core.errors import NotFound
from cacheledger.core.policy.model import Policy
from cacheledger.core.times import Period
from ledger.analytics.controls_outages import controls_outages
from ledger.analytics.coverage import coverage
from ledger.analytics.reader import NO_FILTERS, Filters, LedgerReader
from ledger.analytics.visible_engines import is_engine_visible
from ledger.reports import columns
from ledger.reports.compliance.policy_rules import (
    draft_changes,
    fingerprint,
    policy_changes,
    policy_rules,
    version_name,
)
from ledger.reports.model import Column, Figure, Report, Table
from ledger.services.controls.acknowledgements import (
    AcknowledgementIndex,
    ReplicaProgress,
    least_advanced_state,
)
from ledger.store.admin_log import RecordedAction

_VERSIONS = (
    Column("version", "Version", "id"),
    Column("status", "Status", "text", "In force, replaced by a later version, or still to come."),
    Column("effective_ms", "In force from", "time"),
    Column("applied_ms", "Recorded", "time", "When it was put in force or scheduled."),
    Column("author", "Author"),
    columns.ENTRY,
    *columns.as_details(columns.LOG),
    Column("approver", "Approved by", "text", "The second person, if it was proposed and approved."),
)
_ENGINES = (
    Column("engine", "Engine"),
    Column(
        "reception",
        "Has this version",
        definition="Whether every running replica of the engine has acknowledged the signed controls that "
        "carry this version, or later ones.",
    ),
    Column("state", "State code", detail=True),
)
_RECEPTIONS = {
    "acknowledged": "Yes, it has confirmed receiving it",
    "interrupted": "It has received it, but has since run with caching off. Ask your engineers why",
    "pending": "Not confirmed yet",
    "not_enforcing": "Not known: it only observes, and confirms nothing",
    "stopped": "It is stopped, and gets the policy when it starts",
    "retired": "It was retired, and has not confirmed it",
}


def policy_history(reader: LedgerReader, filters: Filters = NO_FILTERS) -> Report:
    """Every version, newest first. Only a viewer of all entities sees the authors."""
    rows = [_version_row(reader, each) for each in reversed(reader.ledger.admin_actions(PolicyApplied))]
    table = Table("versions", "Versions", _VERSIONS, rows, "No policy has been applied.")
    return Report("Policy history", coverage(reader, filters), [], [table])


def policy_version(reader: LedgerReader, version: int | None = None, draft: Policy | None = None) -> Report:
    """One version in sentences, by default the one in force, or else a draft and what it would change."""
    if draft is not None:
        subject = {
            "Draft": f"Fingerprint {fingerprint(draft)}",
            "Compared with": version_name(reader.policies.newest.version),
        }
        tables = [*draft_changes(reader, draft), replace(policy_rules(reader, draft), detail=True)]
        return Report("A draft's rules", coverage(reader), [], tables, subject=subject, counts_events=False)
    policies = {0: Policy()} | {each.version: each.policy for each in reader.policies.versions}
    number = reader.policies.at(reader.now).version if version is None else version
    if number not in policies:
        raise NotFound(f"there is no policy version {number}")
    policy, subject = policies[number], {"Policy": version_name(number)}
    if not number:
        notes = ["No policy is in force, so no data may move between entities or places."]
        return Report(
            "Policy rules",
            coverage(reader),
            [],
            [policy_rules(reader, policy)],
            notes,
            subject=subject,
            counts_events=False,
        )
    applied = reader.ledger.admin_actions(PolicyApplied)[number - 1]
    row = _version_row(reader, applied)
    figures = [
        Figure.of(each, row)
        for each in _VERSIONS
        if each.key not in ("entry", "log") and row[each.key] is not None
    ]
    tables = [
        policy_rules(reader, policy),
        policy_changes(reader, policies[number - 1], policy, f"What version {number} changed"),
    ]
    if row["status"] != "replaced":
        tables.append(_reception(reader, applied))
    if reader.viewer.entities is None:
        subject["Policy"] += f" (fingerprint {fingerprint(policy)})"
    return Report("Policy rules", coverage(reader), figures, tables, subject=subject, counts_events=False)


def _version_row(reader: LedgerReader, applied: RecordedAction[PolicyApplied]) -> dict[str, object]:
    action, sees_all = applied.act, reader.viewer.entities is None
    status = "in_force" if action.version == reader.policies.at(reader.now).version else "replaced"
    if any(each.version == action.version for each in reader.policies.scheduled(reader.now)):
        status = "to_come"
    return {
        "version": action.version,
        "status": status,
        "effective_ms": action.effective,
        "applied_ms": applied.at,
        "author": (action.proposed_by or applied.author) if sees_all else None,
        "entry": applied.entry,
        "log": "admin",
        "approver": applied.author if sees_all and action.proposed_by else None,
    }


def _reception(reader: LedgerReader, applied: RecordedAction[PolicyApplied]) -> Table:
    """An engine acknowledges a policy that it cannot read too, and then serves with caching off."""
    by_engine: defaultdict[str, list[ReplicaProgress]] = defaultdict(list)
    for each in AcknowledgementIndex(reader).action_progress(applied.entry, None):
        by_engine[each.engine].append(each)
    states: dict[str, str | None] = {key: least_advanced_state(each) for key, each in by_engine.items()}
    for outage in controls_outages(reader, Filters(Period(applied.at), zone=reader.zone)):
        if outage.status == "stale" and states.get(outage.engine) == "acknowledged":
            states[outage.engine] = "interrupted"
    rows = [
        {"engine": engine, "reception": _RECEPTIONS[state], "state": state}
        for engine, state in states.items()
        if state and is_engine_visible(reader, engine)
    ]
    return Table("engines", "On the engines", _ENGINES, rows, "No engine is known, so none has received it.")
