"""Formats a report's values for a page or a PDF, with display names in place of ids and codes."""

from collections.abc import Mapping
from typing import Any
from zoneinfo import ZoneInfo

from cacheledger.core.policy.model import PolicyHistory
from cacheledger.core.times import to_datetime
from ledger.reports.export import format_value
from ledger.reports.model import ValueKind

FINDING_TITLES = {
    "out_of_scope": "Reused outside its scope",
    "cross_entity": "Served to another entity",
    "salt_ignored": "Request to keep apart ignored",
    "residency_stored": "Stored in the wrong jurisdiction",
    "residency_served": "Served in the wrong jurisdiction",
    "residency_consumer": "Recipient in the wrong jurisdiction",
    "residency_uncached": "Served uncached in the wrong jurisdiction",
    "residency_refused": "Refused for its jurisdiction",
    "ledger_residency": "Ledger in the wrong jurisdiction",
    "tier_forbidden": "Held in forbidden memory or storage",
    "widening": "Attempt to share too widely",
    "credential": "Password or key in a prompt",
    "writer_unknown": "Writer not known",
    "unlabelled": "Request with no owner",
    "contract_drift": "Engine setting drifted",
    "count_mismatch": "Token counts disagree",
    "residency_provider": "Provider in the wrong jurisdiction",
    "provider_retention": "Kept too long by a provider",
    "id_reused": "Record id reused",
    "likely_overlap": "Likely overlap between files",
}
_UNDECIDED_TITLES = {
    "out_of_scope": "Perhaps reused outside its scope",
    "cross_entity": "Perhaps served to another entity",
    "provider_retention": "Perhaps kept too long by a provider",
    "contract_drift": "Engine setting not reported",
}
_STATE_LABELS = {"place_unknown": "Jurisdiction unknown", "same_place": "Same jurisdiction"}
_CAUSE_LABELS = {
    "kill_switch": "Reuse paused",
    "other_replica": "On another server",
    "pressure": "To make room",
}
TIER_LABELS = {"device": "GPU memory", "host": "Main memory", "storage": "Storage"}
_ENTITY_KEYS = {"entity", "owner", "consumer", "writer_entity", "displaced_by"}
_LISTS_OF_CODES = {"scopes", "tiers", "tiers_declared", "sensitivities"}
_CODE_KEYS = {
    "type",
    "sensitivity",
    "scope",
    "tier",
    "cause",
    "kind",
    "state",
    "outcome",
    "mode",
    "origin",
    "period",
    "change",
    "evidence",
    "via",
    "severity",
}
_NOT_APPLICABLE: dict[object, tuple[str, ...]] = {
    "residency_stored": ("writer_entity", "consumer", "consumer_place"),
    "contract_drift": ("owner", "writer_entity", "consumer", "owner_place", "consumer_place"),
    "unlabelled": ("owner", "writer_entity", "owner_place", "engine_place"),
    "widening": ("owner", "writer_entity", "owner_place"),
    "credential": ("owner", "writer_entity", "owner_place"),
    "residency_refused": ("writer_entity",),
    "residency_uncached": ("writer_entity",),
    "ledger_residency": ("writer_entity", "consumer", "engine_place", "consumer_place"),
    "tier_forbidden": ("consumer",),
    **dict.fromkeys(
        ("residency_provider", "provider_retention", "id_reused", "likely_overlap"),
        ("writer_entity", "consumer_place"),
    ),
    "count_mismatch": ("owner", "writer_entity", "owner_place", "engine_place"),
}
"""By finding code, the columns that do not apply. They show as a dash, not as "Not known"."""


def finding_title(code: str, certainty: str | None) -> str:
    """An undecided finding's title claims no more than is known."""
    title = FINDING_TITLES.get(code, code)
    if certainty != "unknown":
        return title
    return _UNDECIDED_TITLES.get(code, title.replace("the wrong", "an unknown"))


class DisplayNames:
    def __init__(self, policies: PolicyHistory, zone: ZoneInfo) -> None:
        self.policies, self.zone = policies, zone
        self.entities: dict[str, str] = {}
        """The newest name of each entity that any policy has named. Likewise jurisdictions and engines."""
        self.places: dict[str, str] = {}
        self.engines: dict[str, str] = {}
        self.projects: dict[tuple[str, str], str] = {}
        for policy in (version.policy for version in policies.versions):
            self.places |= {key: place.name or key for key, place in policy.jurisdictions.items()}
            self.engines |= {key: engine.name or key for key, engine in policy.engines.items()}
            self.engines |= {key: each.name or key for key, each in policy.providers.items()}
            for key, entity in policy.entities.items():
                self.entities[key] = entity.name or key
                self.projects |= {(key, name): each.name or name for name, each in entity.projects.items()}

    def time(self, at: int) -> str:
        return f"{to_datetime(at, self.zone):%Y-%m-%d %H:%M:%S}"

    def words(self, key: str, kind: ValueKind, row: Mapping[str, Any]) -> str:
        """Returns one cell as plain text. The column's key decides whether it is a name or a code."""
        value = row[key]
        if value is None:
            expected = (key in _ENTITY_KEYS or key.endswith("_place")) and "case" not in row
            return (
                "Not known"
                if expected and key not in _NOT_APPLICABLE.get(row.get("code"), ())
                else "\N{EN DASH}"
            )
        if kind == "time":
            return self.time(value)
        if kind == "flag":
            return format_value(value, kind).capitalize()
        if key in ("consumers", "entities") and isinstance(value, list):
            return "; ".join(self.entities.get(each, each) for each in map(str, value)) or "Nobody"
        if key in _LISTS_OF_CODES and isinstance(value, list):
            labels = (TIER_LABELS.get(each) or each.replace("+", " and ").capitalize() for each in value)
            return ", ".join(labels) or "\N{EN DASH}"
        if kind != "text" or not isinstance(value, str):
            return format_value(value, kind)
        if key in _ENTITY_KEYS:
            return self.entities.get(value, value)
        if key.endswith("_place"):
            return self.places.get(value, value)
        if key == "project":
            return self.projects.get((row.get("entity") or "", value), value)
        if key == "engine":
            return self.engines.get(value, value)
        if key == "code":
            return finding_title(value, row.get("certainty"))
        if key == "state" and value in _STATE_LABELS:
            return _STATE_LABELS[value]
        if (key, value) == ("certainty", "unknown"):
            return "Undecided"
        if key == "cause" and value in _CAUSE_LABELS:
            return _CAUSE_LABELS[value]
        if key == "tier" and value in TIER_LABELS:
            return TIER_LABELS[value]
        if key in _CODE_KEYS or key in ("certainty", "status"):
            return value.replace("_", " ").replace("+", " and ").capitalize()
        return value
