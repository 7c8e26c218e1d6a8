"""Describes log entries and findings in sentences. Events are described by entity and opaque handle only."""

from collections import defaultdict
from typing import Any

import msgspec

from cacheledger.core.policy.model import PolicyHistory
from cacheledger.core.policy.verdicts import EXPLANATIONS
from ledger.reports.display_names import FINDING_TITLES
from ledger.services.controls.actions import LoggedTarget

_SEGMENT = "{tokens} of {sensitivity} {type} segment owned by {owner}"
_SERVED = f"{{consumer}} was served {_SEGMENT}, computed by {{writer_entity}}."
_AGGREGATE = "A total for {entity} had {prompt_tokens:,} prompt tokens, {cached_tokens} of them cached."
_SENTENCES = {
    "start": "The engine started in {mode} mode.",
    "heartbeat": "The engine reported that it was running.",
    "stop": "The engine stopped, or the import ended.",
    "loss": "The engine could not report {count:,} events: {reason}.",
    "hit": "A request from {entity} had {prompt_tokens:,} prompt tokens, {cached_tokens} of them cached.",
    "reuse": "{consumer} was served {tokens} of a public {type} segment.",
    "exposure": _SERVED,
    "store": f"{_SEGMENT} entered the {{tier}} tier.",
    "eviction": f"{_SEGMENT} left the {{tier}} tier ({{cause}}).",
    "decision": "The decision on a request from {entity} was: {outcome}.",
    "gap": "Events {first} to {last} had not arrived when later ones did.",
    "gap_closed": "Events {first} to {last} arrived late.",
    "conflict": "Events {first} to {last} were sent again with different content, which was rejected.",
    "set_aside": "A record became a dead letter: {reason}.",
    "set_aside_dropped": "Dead letters were permanently dropped.",
    "policy": "Policy version {version} was applied.",
    "accounts": "Owners of providers' accounts were loaded from {source}.",
    "rates": "Rates were loaded from {source}.",
    "owners": "Cost centres were loaded from {source}.",
    "budgets": "Budgets were loaded from {source}.",
    "budget_alert": "{name} reached {threshold}% of its budget for the {period} from {first_day}.",
    "probe": "The {probe} probe of the route {route} ended as {result}.",
    "import_voided": "The import {boot} was voided.",
    "import_moved": "Usage of the import {boot} was moved to {entity}.",
    "month_closed": "The month {month} was closed, in {zone}.",
    "acknowledgement": "The engine adopted version {version} of the controls.",
    "purged": "The engine reported on purge {purge}.",
    "switch_off": "Reuse was switched off for {aim}.",
    "switch_on": "Switch {switch} was ended, for {aim}.",
    "purge": "A purge was requested for {aim}.",
    "purge_closed": "Purge {purge} was closed.",
    "public_prompt": "The public prompt {name} was approved.",
    "public_prompt_removed": "The approval of the public prompt {name} was removed.",
    "revalidation": "Exposure limits were reset, on {basis}, for {aim}.",
    "case_acknowledged": "Case {case} was acknowledged.",
    "case_assigned": "Case {case} was assigned to {assignee}.",
    "case_accepted": "Case {case} was accepted until {until}.",
    "case_resolved": "Case {case} was resolved.",
    "case_commented": "A comment was added to case {case}.",
    "case_reopened": "Case {case} was reopened.",
    "look_up": "A person was looked up for {purpose}: {aim}.",
    "hold": "A legal hold was placed on {aim}.",
    "hold_lifted": "Hold {hold} was lifted from {aim}.",
    "erasure": "An erasure was requested for {aim}.",
    "link_destroyed": "Erasure {erasure} destroyed the link of {aim}.",
    "erasure_receipt": "The receipt of erasure {erasure} was issued.",
    "api_key": "An API key was created for {aim}.",
    "api_key_revoked": "API key {key} was revoked, for {aim}.",
    "engine_retired": "The silent replicas of {engine} were retired.",
    "entries_expired": "Entries past the retention period expired.",
    "restored": "The ledger was restored from a backup.",
    "act_lost": "The admin action with this index was recorded after the backup, and was lost.",
    "checkpoints_deposited": "Checkpoints were deposited at {place}.",
    "signing_key": "A key for signing checkpoints was added.",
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
    name = FINDING_TITLES.get(finding["code"], finding["code"]).lower()
    if finding["certainty"] == "unknown":
        name = name.replace("the wrong", "an unknown")
    return f"{name} ({finding['certainty']}{', prevented' if finding.get('outcome') == 'prevented' else ''})"


def describe_entry(entry: dict[str, Any], names: dict[str, str]) -> str:
    """Describes an entry, given as decoded JSON. A kind that has no sentence is only named."""
    event = entry["event"]
    if event["kind"] not in _SENTENCES:
        return f"Recorded: {event['kind'].replace('_', ' ')}."
    given = {"tier": "device", **event, **event.get("labels", {}), **event.get("caller", {})}
    facts = defaultdict(lambda: "an unknown party", {k: v for k, v in given.items() if v is not None})
    for party in facts.keys() & {"entity", "owner", "consumer", "writer_entity"}:
        facts[party] = names.get(facts[party], facts[party])
    if "labels" in event:
        facts["tokens"] = "1 token" if event["tokens"] == 1 else f"{event['tokens']:,} tokens"
        facts["sensitivity"] = ("an " if facts["sensitivity"] == "internal" else "a ") + facts["sensitivity"]
        facts["type"] = facts["type"].replace("_", " ")
    if event["kind"] == "decision":
        facts["outcome"] = facts["outcome"].replace("_", " ")
    if "aim" in event:
        facts["aim"] = describe_target(msgspec.convert(event["aim"], LoggedTarget), names)
    if event["kind"] == "erasure" and not event.get("known"):
        facts["aim"] += ", which matched nothing"
    if "gateway" in event:
        facts["aim"] = f"the gateway {event['gateway']}"
    cached = facts.get("cached_tokens")
    facts["cached_tokens"] = "an unknown number" if cached is None else f"{cached:,}"
    found = [_describe_finding(each) for each in entry.get("verdict", {}).get("findings", ())]
    sentence = _AGGREGATE if "aggregate" in event.get("hosted", ()) else _SENTENCES[event["kind"]]
    if event["kind"] == "start" and event.get("origin") == "provider":
        sentence = "An import of a provider's usage began."
    return sentence.format_map(facts) + (f" Findings: {', '.join(found)}." if found else "")


def explain_finding(finding: dict[str, Any]) -> str:
    """Returns a finding's one-sentence explanation, with the contract fields that drifted, if any."""
    key = finding["code"], finding["certainty"]
    explanation = EXPLANATIONS.get(key, "A newer cacheledger made this finding.")
    if finding.get("fields"):
        return f"{explanation} Fields: {', '.join(finding['fields'])}."
    return explanation


def missing_price_note(models: list[str]) -> str:
    return f"Some tokens of {', '.join(models)} have no price. Finance can add one to the rate card."
