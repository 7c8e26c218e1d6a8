"""Describes a policy in sentences, and the differences between two policies.

An approver decides on these sentences, so every setting of a policy is in one of them. None begins with a
name, which in Arabic or Hebrew would turn the whole line around.
"""

from collections.abc import Iterator, Mapping
from datetime import date
from hashlib import sha256
from typing import Any, get_args

import msgspec

from cacheledger.core.policy.model import EnginePolicy, Permission, Policy
from cacheledger.core.scopes import Sensitivity
from ledger.analytics.reader import LedgerReader
from ledger.reports.compliance import policy_settings
from ledger.reports.model import Column, Table

_RULE = (Column("topic", "About"), Column("rule", "Rule"))
_CHANGE = Column("change", "Change", "text", "A rule that was altered is both removed and added.")
_FINGERPRINT_LENGTH = 12


def policy_rules(reader: LedgerReader, policy: Policy) -> Table:
    """A limited viewer gets the rules that affect their entities, and none of the operator's settings."""
    rows = [{"topic": topic, "rule": rule} for topic, rule in _describe_policy(reader, policy)]
    return Table("rules", "Rules", _RULE, rows)


def policy_changes(
    reader: LedgerReader, old: Policy, new: Policy, title: str = "Changed rules", key: str = "changed_rules"
) -> Table:
    before, after = (list(_describe_policy(reader, each)) for each in (old, new))
    rows = [
        {"change": change, "topic": topic, "rule": rule}
        for change, these, others in (("removed", before, {*after}), ("added", after, {*before}))
        for topic, rule in these
        if (topic, rule) not in others
    ]
    order = list(dict.fromkeys(topic for topic, _ in (*after, *before)))
    rows.sort(key=lambda row: order.index(row["topic"]))
    empty = "No rule differs." if reader.viewer.entities is None else "No rule that you may see differs."
    return Table(key, title, (_CHANGE, *_RULE), rows, empty)


def draft_changes(reader: LedgerReader, draft: Policy) -> list[Table]:
    """How a draft differs from the newest version and, if that is only scheduled, from the one in force."""
    newest, current = reader.policies.newest, reader.policies.at(reader.now)
    tables = [policy_changes(reader, newest.policy, draft, "What would change")]
    if current.version != newest.version:
        title = f"What would change from what is in force today ({version_name(current.version).lower()})"
        tables.append(policy_changes(reader, current.policy, draft, title, "changed_from_today"))
    return tables


def fingerprint(policy: Policy) -> str:
    """It depends only on the rules, so a draft and the version that it became have the same one."""
    return sha256(msgspec.json.encode(policy, order="deterministic")).hexdigest()[:_FINGERPRINT_LENGTH]


def version_name(version: int) -> str:
    return f"Version {version}" if version else "No policy"


def _describe_policy(reader: LedgerReader, policy: Policy) -> Iterator[tuple[str, str]]:
    limit, places = reader.viewer.entities, _names(policy.jurisdictions)
    names = _names(policy.entities)
    entities = {key: each for key, each in policy.entities.items() if limit is None or key in limit}

    def located(key: str | None) -> str:
        return places[key] if key else "no stated place"

    if policy.require_approval:
        yield "Approval", "Each change of policy needs a second person's approval."
    for each in policy.transfers:
        if limit is None or each.source in map(policy.entity_place, entities):
            yield "Transfers", _describe_permission(each, places)
    for each in policy.sharing:
        if limit is None or limit & {each.source, each.target}:
            yield "Sharing", _describe_permission(each, names)
    for key, entity in entities.items():
        place = located(entity.jurisdiction)
        yield "Entities", f"The entity {names[key]} is in {place}.{_its_id(key, entity.name)}"
    for key, entity in entities.items():
        for name, project in entity.projects.items():
            rule = f"The project {project.name or name} belongs to {names[key]}.{_its_id(name, project.name)}"
            yield "Projects", rule
            for segment, labels in project.segments.items():
                rule = policy_settings.describe_labels(segment, labels)
                yield "Default labels", f"In the project {name} of {names[key]}: {rule}"
    if limit is None:
        for key, engine in policy.engines.items():
            yield "Engines", _describe_engine(key, engine, located(engine.jurisdiction))
        for key, territory in policy.jurisdictions.items():
            yield "Places", f"The place {places[key]} has its own data rules.{_its_id(key, territory.name)}"
    site = policy.ledger
    yield (
        "Ledger",
        f"The ledger is kept in {located(site.jurisdiction)}, and counts as {site.sensitivity} data.",
    )
    for level in get_args(Sensitivity):
        yield "Kinds of data", policy_settings.describe_sensitivity(policy, level)
    if limit is None:
        yield from policy_settings.describe_settings(policy)


def _names(items: Mapping[str, Any]) -> dict[str, str]:
    """Each item's name, with its id if another has the same name."""
    names = {key: each.name or key for key, each in items.items()}
    owners: dict[str, list[str]] = {}
    for key, name in names.items():
        owners.setdefault(name, []).append(key)
    return {key: f"{name} ({key})" if len(owners[name]) > 1 else name for key, name in names.items()}


def _its_id(key: str, name: str | None) -> str:
    return f" Its id is {key}." if name else ""


def _describe_engine(key: str, engine: EnginePolicy, place: str) -> str:
    copies = f", in {engine.replicas} copies" if engine.replicas > 1 else ""
    encrypted = "".join(
        f" Its {policy_settings.TIERS[tier]} is {'' if yes else 'not '}encrypted."
        for tier, yes in engine.encrypted.items()
    )
    return f"The engine {engine.name or key} runs in {place}{copies}.{_its_id(key, engine.name)}{encrypted}"


def _describe_permission(permission: Permission, names: Mapping[str, str]) -> str:
    source, target = names[permission.source], names[permission.target]
    since = f", from {permission.valid_from}" if permission.valid_from > date.min else ""
    until = f", until {permission.valid_until}" if permission.valid_until < date.max else ""
    basis = f" Basis: {permission.basis}" if permission.basis else ""
    levels = policy_settings.listed(permission.sensitivities, "and").capitalize() or "No"
    return f"{levels} data may go from {source} to {target}{since}{until}, under {permission.id}.{basis}"
