"""Describes a policy in sentences, and the differences between two policies."""

from collections.abc import Iterator, Mapping
from datetime import date
from typing import Any, get_args
from zoneinfo import ZoneInfo

import msgspec

from cacheledger.core.policy.labelling import widest_scope
from cacheledger.core.policy.model import Permission, Policy, SensitivityRule
from cacheledger.core.scopes import Sensitivity
from ledger.analytics.reader import LedgerReader
from ledger.reports.display_names import DisplayNames
from ledger.reports.export import format_value
from ledger.reports.model import Column, Table

_RULE = (Column("topic", "About"), Column("rule", "Rule"))
_CHANGE = Column("change", "Change", "text", "A rule that was altered is both removed and added.")
_SETTINGS = {
    "preset": "Preset",
    "segments": "Default labels",
    "providers": "Hosted providers",
    "enforcement": "Enforcement",
    "cases": "Cases",
    "exposure_limits": "Exposure limits",
    "finding_limits": "Finding limits",
    "contracts": "Cache contracts",
}


def policy_rules(reader: LedgerReader, policy: Policy) -> Table:
    """A limited viewer gets the rules that affect their entities, and none of the operator's settings."""
    rows = [{"topic": topic, "rule": rule} for topic, rule in _describe_policy(reader, policy)]
    return Table("rules", "Rules", _RULE, rows)


def policy_changes(reader: LedgerReader, old: Policy, new: Policy) -> Table:
    before, after = (list(_describe_policy(reader, each)) for each in (old, new))
    rows = [
        {"change": change, "topic": topic, "rule": rule}
        for change, these, others in (("removed", before, {*after}), ("added", after, {*before}))
        for topic, rule in these
        if (topic, rule) not in others
    ]
    rows.sort(key=lambda row: row["topic"])
    return Table(
        "changed_rules", "Changed rules", (_CHANGE, *_RULE), rows, "No rule that you may see differs."
    )


def _describe_policy(reader: LedgerReader, policy: Policy) -> Iterator[tuple[str, str]]:
    names, limit = DisplayNames(reader.policies, ZoneInfo("UTC")), reader.viewer.entities
    entities = {key: each for key, each in policy.entities.items() if limit is None or key in limit}

    def jurisdiction(key: str | None) -> str:
        return names.places.get(key, key) if key else "no stated jurisdiction"

    for each in policy.transfers:
        if limit is None or each.source in map(policy.entity_place, entities):
            yield "Transfers", _describe_permission(each, names.places)
    for each in policy.sharing:
        if limit is None or limit & {each.source, each.target}:
            yield "Sharing", _describe_permission(each, names.entities)
    for level in get_args(Sensitivity):
        yield "Sensitivities", _describe_sensitivity(policy, level)
    for key, entity in entities.items():
        yield "Entities", f"{entity.name or key} is in {jurisdiction(entity.jurisdiction)}."
        for name, project in entity.projects.items():
            for setting in _flatten_settings(msgspec.to_builtins(project.segments), name):
                yield "Default labels", f"{entity.name or key}: {setting}"
    yield (
        "Ledger",
        f"It is in {jurisdiction(policy.ledger.jurisdiction)}, and counts as {policy.ledger.sensitivity}.",
    )
    if limit is not None:
        return
    for key, engine in policy.engines.items():
        encrypted = "".join(
            f" Its {tier} tier is encrypted." for tier, yes in engine.encrypted.items() if yes
        )
        replicas = f", with {engine.replicas} replicas" if engine.replicas > 1 else ""
        location = jurisdiction(engine.jurisdiction)
        yield "Engines", f"The engine {engine.name or key} runs in {location}{replicas}.{encrypted}"
    given = msgspec.to_builtins(policy) | {"preset": policy.preset}
    for key, topic in _SETTINGS.items():
        yield from ((topic, setting) for setting in _flatten_settings(given.get(key, {})))


def _describe_permission(permission: Permission, names: Mapping[str, str]) -> str:
    source, target = (names.get(each, each) for each in (permission.source, permission.target))
    since = f", from {permission.valid_from}" if permission.valid_from > date.min else ""
    until = f", until {permission.valid_until}" if permission.valid_until < date.max else ""
    basis = f" Basis: {permission.basis}" if permission.basis else ""
    levels = " and ".join(permission.sensitivities).capitalize() or "No"
    return f"{levels} data may go from {source} to {target}{since}{until}, under {permission.id}.{basis}"


def _describe_sensitivity(policy: Policy, level: Sensitivity) -> str:
    rule, scope = policy.sensitivities.get(level) or SensitivityRule(), widest_scope(policy, level)
    reuse = {"none": "is never reused", "public": "may serve anyone"}.get(scope, f"stays within its {scope}")
    longest = rule.longest_ttl_s
    life = "" if longest is None else f", and lives at most {format_value(longest * 1000, 'duration')}"
    tiers = (f"{tier} (if encrypted)" if tier in rule.encrypted_tiers else tier for tier in rule.tiers)
    return f"{level.capitalize()} state {reuse}{life}. Tiers: {', '.join(tiers) or 'none'}."


def _flatten_settings(value: Any, path: str = "") -> Iterator[str]:
    """Settings keep the policy file's own keys."""
    if isinstance(value, dict):
        for key, each in value.items():
            yield from _flatten_settings(each, f"{path}.{key}".lstrip("."))
    elif isinstance(value, list | tuple) and all(isinstance(each, dict) and "id" in each for each in value):
        for each in value:
            yield from _flatten_settings(each, f"{path}.{each['id']}".lstrip("."))
    else:
        yield f"{path} = {msgspec.json.encode(value).decode()}" if path else str(value).capitalize()
