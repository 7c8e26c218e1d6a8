"""Describes the settings of a policy that name no entity, place or engine."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from cacheledger.core.events import Tier
from cacheledger.core.policy.labelling import widest_scope
from cacheledger.core.policy.model import EnforcementSettings, Policy, SegmentRule, SensitivityRule
from cacheledger.core.scopes import Sensitivity

TIERS: dict[Tier, str] = {"device": "GPU memory", "host": "server memory", "storage": "storage"}
PRESETS = {
    "balanced": "Balanced: an entity shares its instructions and documents; messages stay with their user.",
    "strict": "Strict: as balanced, but tools' output and working notes are reused only within one turn.",
}
_TREATMENTS = {"refuse": "refused", "uncached": "served without the cache"}
_MISSING_ID = {
    "uncached": "is not cached from there on",
    "nearest": "shares within its project, key or entity instead",
}
_ENFORCEMENT_IN_SENTENCES = ("residency", "unlabelled", "missing_id", "outage_grace_s", "detect_credentials")
_EXPERT_SETTINGS = {
    "providers": "Hosted providers",
    "gateways": "Gateways",
    "issuers": "Identity providers",
    "cases": "Cases",
    "exposure_limits": "Limits on reuse",
    "finding_limits": "Limits on findings",
    "contracts": "Expected settings of engines",
}


def listed(words: Sequence[str], joined_by: str) -> str:
    return f" {joined_by} ".join(filter(None, (", ".join(words[:-1]), *words[-1:])))


def describe_sensitivity(policy: Policy, level: Sensitivity) -> str:
    rule, scope = policy.sensitivities.get(level) or SensitivityRule(), widest_scope(policy, level)
    return f"{level.capitalize()} data {_reuse(scope)}.{_where_kept(rule)}"


def describe_labels(segment: str, rule: SegmentRule) -> str:
    facts = [
        rule.sensitivity and f"counts as {rule.sensitivity}",
        rule.scope and _reuse(rule.scope),
        None if rule.ttl_s is None else f"is cached for at most {_duration(rule.ttl_s)}",
    ]
    described = listed([each for each in facts if each], "and") or "has the usual labels"
    return f"The {segment.replace('_', ' ')} part of a prompt {described}."


def describe_settings(policy: Policy) -> Iterator[tuple[str, str]]:
    """Each topic and rule. Settings that only experts change keep the keys of the policy's text."""
    if days := policy.ledger.archive_after_days:
        yield "Ledger", f"Entries move to the archive after {days:,} days."
    if days := policy.ledger.expire_after_days:
        yield "Ledger", f"Entries are deleted for good after {days:,} days."
    yield "Default labels", PRESETS[policy.preset]
    yield from (("Default labels", describe_labels(*each)) for each in policy.segments.items())
    yield from (("Enforcement", rule) for rule in _describe_enforcement(policy.enforcement))
    given = msgspec.to_builtins(policy)
    for key, topic in _EXPERT_SETTINGS.items():
        if key in given:
            yield from ((topic, setting) for setting in _flatten(given[key]))


def _describe_enforcement(settings: EnforcementSettings) -> Iterator[str]:
    yield f"A request whose data may not be in the engine's place is {_TREATMENTS[settings.residency]}."
    yield f"A request that does not say who sent it is {_TREATMENTS[settings.unlabelled]}."
    yield f"A request that names no user or conversation {_MISSING_ID[settings.missing_id]}."
    yield f"Prompts are {'' if settings.detect_credentials else 'not '}searched for passwords and keys."
    if grace := settings.outage_grace_s:
        yield f"If the ledger is down, engines go on caching for {_duration(grace)}."
    given = msgspec.to_builtins(settings)
    for key in sorted(given.keys() - {*_ENFORCEMENT_IN_SENTENCES}):
        yield from _flatten(given[key], key)


def _reuse(scope: str) -> str:
    words = {"none": "is never reused", "public": "may be reused by anyone"}
    return words.get(scope, f"is reused only by the same {scope.replace('+', ' and ')}")


def _where_kept(rule: SensitivityRule) -> str:
    life = "" if rule.longest_ttl_s is None else f" It is cached for at most {_duration(rule.longest_ttl_s)}."
    if {*rule.tiers} == TIERS.keys() and not rule.encrypted_tiers:
        return life
    tiers = [TIERS[each] + (" (if encrypted)" if each in rule.encrypted_tiers else "") for each in rule.tiers]
    return life + (f" It may be kept only in {listed(tiers, 'or')}." if tiers else " It may be kept nowhere.")


def _duration(seconds: int) -> str:
    """Exact, so that any change of it changes the sentence."""
    units = (("day", 86_400), ("hour", 3600), ("minute", 60), ("second", 1))
    unit, size = next((each for each in units if seconds >= each[1] and not seconds % each[1]), units[-1])
    return f"{seconds // size:,} {unit}{'' if seconds == size else 's'}"


def _flatten(value: Any, path: str = "") -> Iterator[str]:
    if isinstance(value, dict) and (value or not path):
        for key, each in value.items():
            yield from _flatten(each, f"{path}.{key}" if path else key)
    elif not path:
        for each in value:
            yield from _flatten({key: item for key, item in each.items() if key != "id"}, each["id"])
    else:
        yield f"{path} = {msgspec.json.encode(value).decode()}"
