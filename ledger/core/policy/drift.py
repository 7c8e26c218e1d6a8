"""Judges an engine's start against the contract that the policy declares for its route."""

from ledger.core.contracts import fields_of, route_of
from ledger.core.events import EngineStart
from ledger.core.policy.declared import holds
from ledger.core.policy.model import Policy
from ledger.core.policy.verdicts import Finding, Verdict


def drift(policy: Policy, route: str, actual: dict[str, str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The declared fields that differ, and those that the engine did not report."""
    declared = policy.contracts.get(route, {})
    differ = (name for name in declared.keys() & actual.keys() if not holds(declared[name], actual[name]))
    return tuple(sorted(differ)), tuple(sorted(declared.keys() - actual.keys()))


def judge_start(policy: Policy, engine: str, start: EngineStart) -> Verdict | None:
    actual = fields_of(start.contract, start.mode, start.release)
    differ, unreported = drift(policy, route_of(engine, start.route), actual)
    findings = [Finding("contract_drift", "violation", fields=differ)] if differ else []
    if unreported:
        findings.append(Finding("contract_drift", "unknown", fields=unreported))
    return Verdict(tuple(findings), engine_place=policy.engine_place(engine)) if findings else None
