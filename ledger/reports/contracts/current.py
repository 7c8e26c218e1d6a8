"""Compares each route's last reported contract with the one that the policy declares."""

from collections.abc import Iterator, Sequence
from typing import Any

from cacheledger.core.policy.contract_drift import find_drift
from cacheledger.core.policy.contract_values import describe_declaration
from cacheledger.core.policy.model import Policy
from cacheledger.core.probes import ProbeRecorded
from ledger.analytics.coverage import coverage
from ledger.analytics.reader import NO_FILTERS, Filters, LedgerReader
from ledger.reports import columns
from ledger.reports.contracts.boot_contracts import (
    EVIDENCE_NOTE,
    FIELD,
    RELEASE,
    ROUTE,
    TOPIC,
    BootContract,
    boot_contracts,
    describe_field,
    evidence_table,
    latest_per_replica,
    ordered_fields,
    require_known,
)
from ledger.reports.contracts.probes import latest_probes
from ledger.reports.model import Column, Figure, Report, Table

_STATE = Column(
    "state", "Contract", "text", "Kept, drifted, not reported or not declared, by today's policy."
)
_FIELDS = (
    ROUTE,
    TOPIC,
    FIELD,
    Column("recorded", "Recorded", "text", "Read from the engine when it last started."),
    Column("declared", "Declared", "text", "What the policy says it should be."),
    _STATE,
)
_REPLICAS = (
    ROUTE,
    columns.ENGINE,
    columns.REPLICA,
    RELEASE,
    Column("started_ms", "Started", "time"),
    _STATE,
    Column(
        "drifted", "Drifted fields", "text", "The fields whose recorded value differs from the declared one."
    ),
)


def contracts(reader: LedgerReader, filters: Filters = NO_FILTERS, route: str | None = None) -> Report:
    """Reports the contracts as they are now, or as they were at the period's end."""
    policy = reader.policies.at(min(reader.now, filters.period.end - 1)).policy
    boots = boot_contracts(reader, filters)
    current = latest_per_replica(boots)
    probed = {
        each.act.route for each in reader.ledger.admin_actions(ProbeRecorded) if each.at < filters.period.end
    }
    unserved = policy.contracts.keys() | probed if reader.viewer.entities is None else set()
    routes = sorted({each.route for each in current} | unserved)
    if route is not None:
        require_known(route, (*routes, *(each.route for each in boots)), "route")
        routes = [route]
    serving = {name: [each for each in current if each.route == name] for name in routes}
    fields = [row for name in routes for row in _field_rows(policy, name, serving[name])]
    replicas = [_replica_row(policy, boot) for name in routes for boot in serving[name]]
    drifted = sum(row["state"] == "drifted" for row in replicas)
    figures = [
        Figure("routes", "Routes", len(routes), "count", "Routes that are served, declared or probed."),
        Figure(
            "drifted_replicas",
            "Servers drifted",
            drifted,
            "count",
            "Servers that differ from their declared contract.",
        ),
    ]
    empty = "No engine has reported a contract."
    tables = [
        Table("fields", "Contract", _FIELDS, fields, empty),
        Table("replicas", "Servers", _REPLICAS, replicas, empty),
        evidence_table(reader, filters, [each for each in boots if each.route in serving]),
        latest_probes(reader, filters, routes),
    ]
    notes = [f"No replica is known to serve the route {name}." for name in routes if not serving[name]]
    return Report("Cache contracts", coverage(reader, filters), figures, tables, [*notes, EVIDENCE_NOTE])


def _field_rows(policy: Policy, route: str, boots: Sequence[BootContract]) -> Iterator[dict[str, Any]]:
    declared = policy.contracts.get(route, {})
    judged = [find_drift(policy, route, boot.fields) for boot in boots] or [((), tuple(declared))]
    for row in ordered_fields([*declared, *(name for boot in boots for name in boot.fields)]):
        name = row["field"]
        differs, unreported = (any(name in each[side] for each in judged) for side in (0, 1))
        yield {
            "route": route,
            **row,
            "recorded": describe_field(boots, name),
            "declared": describe_declaration(declared[name]) if name in declared else None,
            "state": _contract_state(name in declared, differs, unreported),
        }


def _replica_row(policy: Policy, boot: BootContract) -> dict[str, Any]:
    differ, unreported = find_drift(policy, boot.route, boot.fields)
    return {
        "route": boot.route,
        "engine": boot.engine,
        "replica": boot.replica,
        "release": boot.release,
        "started_ms": boot.at,
        "state": _contract_state(bool(policy.contracts.get(boot.route)), bool(differ), bool(unreported)),
        "drifted": list(differ),
    }


def _contract_state(declared: bool, differs: bool, unreported: bool) -> str:
    if not declared:
        return "not_declared"
    if differs:
        return "drifted"
    return "not_reported" if unreported else "kept"
