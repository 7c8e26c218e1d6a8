"""Judges an engine's start against the contract that the policy declares for its route."""

from cacheledger.core.contracts import contract_fields, route_name
from cacheledger.core.events import EngineStart
from cacheledger.core.policy.contract_values import matches_declaration
from cacheledger.core.policy.model import Policy
from cacheledger.core.policy.verdicts import Finding, Verdict


def find_drift(policy: Policy, route: str, actual: dict[str, str]) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Returns the declared fields that differ, and those that the engine did not report."""
    declared = policy.contracts.get(route, {})
    differ = (
        name
        for name in declared.keys() & actual.keys()
        if not matches_declaration(declared[name], actual[name])
    )
    return tuple(sorted(differ)), tuple(sorted(declared.keys() - actual.keys()))


def judge_start(policy: Policy, engine: str, start: EngineStart) -> Verdict | None:
    actual = contract_fields(start.contract, start.mode, start.release)
    differ, unreported = find_drift(policy, route_name(engine, start.route), actual)
    findings = [Finding("contract_drift", "violation", fields=differ)] if differ else []
    if unreported:
        findings.append(Finding("contract_drift", "unknown", fields=unreported))
    return Verdict(tuple(findings), engine_place=policy.engine_place(engine)) if findings else None
