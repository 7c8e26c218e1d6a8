"""Describes events and findings in sentences, by entity and opaque handle only."""

from collections import defaultdict
from typing import Any

from cacheledger.core.policy.model import PolicyHistory
from cacheledger.core.policy.verdicts import EXPLANATIONS
from ledger.analytics.coverage_wording import plain_reason, pluralize
from ledger.reports.display_names import DisplayNames, finding_title
from ledger.services.controls.actions import LoggedTarget

_PART = "{tokens} of {sensitivity} {type} owned by {owner}"
_AGGREGATE = "A total for {entity} had {prompt_tokens:,} prompt tokens, {cached_tokens} of them cached."
_SENTENCES = {
    "start": "The engine started in {mode} mode.",
    "heartbeat": "The engine reported that it was running.",
    "stop": "The engine stopped, or the import ended.",
    "loss": "The engine could not report {events}: {reason}.",
    "hit": "A request from {entity} had {prompt_tokens:,} prompt tokens, {cached_tokens} of them cached.",
    "reuse": "{consumer} was served {tokens} of public {type}.",
    "exposure": f"{{consumer}} was served {_PART}, which {{writer_entity}} had cached.",
    "store": f"{_PART} entered the cache, in {{tier}}.",
    "eviction": f"{_PART} left the cache in {{tier}}, {{cause}}.",
    "decision": "The decision on a request from {entity} was: {outcome}.",
    "gap": "{events} had not arrived when later ones did.",
    "gap_closed": "{events} arrived late.",
    "conflict": "A second, different version of {events} arrived, and was rejected.",
    "set_aside": "A delivery of events could not be read: {reason}.",
    "acknowledgement": "The engine took up the newest policy, pauses and purges (version {version}).",
    "purged": "The engine reported on purge {purge}.",
}
_TIERS = {"device": "GPU memory", "host": "main memory", "storage": "storage"}
_EVICTION_CAUSES = {
    "pressure": "to make room",
    "flush": "when it was emptied",
    "expiry": "when its lifetime ended",
    "purge": "in a purge",
    "restart": "in a restart",
}
_WORST = {
    "cross_entity": "{data} was served to another entity, {consumer}",
    "residency_consumer": "{data} was served to {consumer}, in a jurisdiction that is not permitted",
    "out_of_scope": "{data} was reused by someone outside its scope",
    "salt_ignored": "{data} was shared between requests that asked to be kept apart",
    "residency_stored": "{data} was stored in {engine_place}, with no permission",
    "residency_served": "{data} was served in {engine_place}, with no permission",
    "residency_uncached": "{data} was processed in {engine_place}, with no permission",
    "residency_provider": "{data} was sent to {engine}, in {engine_place}, with no permission",
    "tier_forbidden": "{data} was held in memory or storage that the policy forbids",
    "provider_retention": "{data} was cached by {engine} for longer than it may be kept",
    "ledger_residency": "the ledger holds records of {owner} in a jurisdiction that is not permitted",
    "contract_drift": "{engine} started with settings other than those in the policy",
}


def entity_names(policies: PolicyHistory) -> dict[str, str]:
    """Returns each entity's most recent display name in any version of the policy."""
    return {key: each.name for v in policies.versions for key, each in v.policy.entities.items() if each.name}


def describe_target(target: LoggedTarget, names: dict[str, str]) -> str:
    parts = [
        target.entity and names.get(target.entity, target.entity),
        target.project and f"project {target.project}",
        target.people and f"person {' or '.join(target.people)}",
        target.conversation and "one conversation",
        target.documents and f"document {' or '.join(target.documents)}",
        target.type and f"{target.type.replace('_', ' ')} segments",
        target.model and f"model {target.model}",
        target.engine and f"engine {target.engine}",
    ]
    return ", ".join(str(part) for part in parts if part) or "everything"


def _describe_finding(finding: dict[str, Any]) -> str:
    name = finding_title(finding["code"], finding["certainty"]).lower()
    return f"{name} ({finding['certainty']}{', prevented' if finding.get('outcome') == 'prevented' else ''})"


def describe_event(entry: dict[str, Any], names: dict[str, str]) -> str:
    """Describes an event's entry, given as decoded JSON. A kind that has no sentence is only named."""
    event = entry["event"]
    if event["kind"] not in _SENTENCES:
        return f"Recorded: {event['kind'].replace('_', ' ')}."
    given = {"tier": "device", **event, **event.get("labels", {}), **event.get("caller", {})}
    facts = defaultdict(lambda: "an unknown party", {k: v for k, v in given.items() if v is not None})
    for party in facts.keys() & {"entity", "owner", "consumer", "writer_entity"}:
        facts[party] = names.get(facts[party], facts[party])
    if "labels" in event:
        facts["tokens"] = pluralize(event["tokens"], "token")
        facts["type"] = f"data ({facts['type'].replace('_', ' ')})"
        facts["tier"] = _TIERS.get(facts["tier"], facts["tier"])
        facts["cause"] = _EVICTION_CAUSES.get(facts["cause"], "for a reason that is not known")
    if event["kind"] == "decision":
        facts["outcome"] = facts["outcome"].replace("_", " ")
    if event["kind"] == "loss":
        facts |= {"events": pluralize(event["count"], "event"), "reason": plain_reason(event["reason"])}
    if "first" in event and "last" in event:
        facts["events"] = pluralize(event["last"] - event["first"] + 1, "event")
    cached = facts.get("cached_tokens")
    facts["cached_tokens"] = "an unknown number" if cached is None else f"{cached:,}"
    found = [_describe_finding(each) for each in entry.get("verdict", {}).get("findings", ())]
    sentence = _AGGREGATE if "aggregate" in event.get("hosted", ()) else _SENTENCES[event["kind"]]
    if event["kind"] == "start" and event.get("origin") == "provider":
        sentence = "An import of a provider's usage began."
    return sentence.format_map(facts) + (f" Findings: {', '.join(found)}." if found else "")


def describe_worst(group: dict[str, Any], names: DisplayNames) -> str:
    """Says what happened in a group of findings, as the clause that follows "The most severe:"."""
    if group["certainty"] != "violation" or group["code"] not in _WORST:
        return f"{group['explanation'][0].lower()}{group['explanation'][1:]}".rstrip(".")
    facts = {key: names.words(key, "text", group) for key in ("owner", "consumer", "engine", "engine_place")}
    data = " ".join(filter(None, (group["sensitivity"], "data", group["owner"] and f"of {facts['owner']}")))
    return _WORST[group["code"]].format(data=data, **facts)


def explain_finding(finding: dict[str, Any]) -> str:
    """Returns a finding's one-sentence explanation, with the contract fields that drifted, if any."""
    key = finding["code"], finding["certainty"]
    explanation = EXPLANATIONS.get(key, "A newer cacheledger made this finding.")
    if finding.get("fields"):
        return f"{explanation} Settings: {', '.join(finding['fields']).replace('_', ' ')}."
    return explanation


def missing_price_note(models: list[str]) -> str:
    return f"Some tokens of {', '.join(models)} have no price. Finance can add one to the rate card."
