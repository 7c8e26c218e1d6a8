"""Describes each admin action in a sentence that starts with its author."""

from collections.abc import Mapping
from typing import Any

import msgspec

from ledger.access import SYSTEM
from ledger.reports.descriptions import describe_target
from ledger.services.controls.actions import LoggedTarget

PHRASES = {
    "policy": "applied policy version {version}",
    "policy_proposed": "proposed a change of policy: {reason}",
    "policy_approved": "approved policy proposal {proposal}, as version {version}",
    "policy_rejected": "rejected policy proposal {proposal}: {reason}",
    "policy_withdrawn": "withdrew policy proposal {proposal}: {reason}",
    "accounts": "loaded the owners of providers' accounts from {source}",
    "rates": "loaded rates from {source}",
    "owners": "loaded cost centres from {source}",
    "budgets": "loaded budgets from {source}",
    "alerts_resent": "had the failed budget alerts sent again ({deliveries})",
    "budget_alert": "noted that {name} reached {threshold}% of its budget for the {period} from {first_day}",
    "probe": "ran the {probe} test on {route}, with the result: {result}",
    "usage_imported": "imported usage from {source}",
    "import_voided": "voided the import {boot}",
    "import_moved": "moved usage of the import {boot} to {entity}",
    "month_closed": "closed the month {month} ({zone})",
    "switch_off": "paused reuse for {aim}",
    "switch_on": "resumed reuse for {aim}, ending pause {switch}",
    "purge": "asked the engines to purge the cache of {aim}",
    "purge_closed": "closed purge {purge}",
    "public_prompt": "approved the public prompt {name}",
    "public_prompt_removed": "withdrew the approval of the public prompt {name}",
    "revalidation": "reset the exposure limits of {aim}, on {basis}",
    "case_acknowledged": "acknowledged case {case}",
    "case_assigned": "assigned case {case} to {assignee}",
    "case_accepted": "accepted the risk of case {case} until {until}",
    "case_resolved": "resolved case {case}",
    "case_commented": "commented on case {case}",
    "case_reopened": "reopened case {case}",
    "look_up": "looked up a person, {purpose}: {aim}",
    "hold": "placed a legal hold on {aim}",
    "hold_lifted": "lifted legal hold {hold} from {aim}",
    "erasure": "asked for the erasure of {aim}",
    "link_destroyed": "destroyed the link between {aim} and their records, for erasure {erasure}",
    "erasure_receipt": "issued the receipt of erasure {erasure}",
    "api_key": "created an API key for {aim}",
    "api_key_revoked": "revoked API key {key}, of {aim}",
    "api_token": "issued the API token {name}",
    "api_token_revoked": "revoked API token {token}",
    "engine_retired": "retired the silent servers of {engine}",
    "entries_expired": "let the entries past the retention period expire",
    "set_aside_dropped": "discarded deliveries of events that could not be read",
    "restored": "restored the ledger from a backup",
    "act_lost": "noted that the action with this number came after the backup, and was lost",
    "checkpoints_deposited": "deposited the ledger's signed checkpoints at {place}",
    "signing_key": "added a key for signing the ledger",
}
_AUTOMATIC_KINDS = ("budget_alert", "purge_closed", "entries_expired", "checkpoints_deposited", "signing_key")
_PURPOSES = {
    "extract": "for an extract of their data",
    "incident scope": "to find the scope of an incident",
    "near miss": "to check a typed id",
    "review": "to preview an action",
    "search": "in a search",
}


def is_automatic(entry: Mapping[str, Any]) -> bool:
    """The author alone does not say: in the container, a person's commands run under the ledger's name."""
    action = entry["event"]
    if entry["author"] != SYSTEM.author or action.get("abandoned"):
        return False
    return action["kind"] in _AUTOMATIC_KINDS or bool(action.get("trip"))


def describe_action(entry: Mapping[str, Any], names: dict[str, str]) -> str:
    """Describes an entry of the admin log, given as decoded JSON. A kind with no phrase is only named."""
    action = entry["event"]
    author = "The ledger" if is_automatic(entry) else entry["author"]
    kind, facts = action["kind"], dict(action)
    if "entity" in action:
        facts["entity"] = names.get(action["entity"], action["entity"])
    if "aim" in action:
        facts["aim"] = describe_target(msgspec.convert(action["aim"], LoggedTarget), names)
    if "gateway" in action:
        facts["aim"] = f"the gateway {action['gateway']}"
    if kind == "erasure" and not action.get("known"):
        facts["aim"] += ", which matched nothing"
    if kind == "look_up":
        facts["purpose"] = _PURPOSES.get(action["purpose"], f"for {action['purpose']}")
        if not action["aim"].get("people"):
            where = f" at {facts['aim']}" if action["aim"].get("entity") else ""
            return f"{author} looked for a person{where}, {facts['purpose']}, and found nobody."
    try:
        return f"{author} {PHRASES[kind].format_map(facts).rstrip('.')}."
    except KeyError:
        return f"{author} recorded an action: {kind.replace('_', ' ')}."
