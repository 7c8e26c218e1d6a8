"""The levels by which spend is split: how they are parsed, and how a row is named by them."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from cacheledger.core.errors import BadInput
from ledger.analytics.costing.cost import SPEND_LEVELS
from ledger.analytics.costing.metering.query import SEGMENT_LEVELS
from ledger.reports.display_names import DisplayNames
from ledger.reports.finance.spend_calendar import TIME_LEVELS

SPLITS = (*SPEND_LEVELS, *reversed(TIME_LEVELS))
_PLAIN_LABELS = {"population": "user group", "route": "service", "segment_type": "prompt part"}
_NAMED_BY_AN_ENTITY = {"project", "agent", "population"}


def level_label(level: str) -> str:
    return _PLAIN_LABELS.get(level) or level.replace("_", " ")


def narrowed_title(title: str, within: Collection[str]) -> str:
    """Says that a report has only part of the spend. Its subject says which part."""
    return f"{title}, for one {' and '.join(map(level_label, within))} only" if within else title


def parse_levels(by: Sequence[str]) -> list[str]:
    asked = {
        "_".join(name.casefold().replace("-", " ").split()).replace("center", "centre")
        for each in by
        for name in each.split(",")
    } or {"entity"}
    if unknown := asked.difference(SPLITS):
        raise BadInput(f"spend cannot be split by {min(unknown)!r}; choose from {', '.join(SPLITS)}")
    if asked & _NAMED_BY_AN_ENTITY:
        asked.add("entity")
    return [level for level in (*TIME_LEVELS, *SPEND_LEVELS) if level in asked]


def row_name(named: Mapping[str, Any], naming: DisplayNames) -> str:
    parts = []
    for level, value in named.items():
        if value is not None:
            parts.append(
                naming.words("type" if level == "segment_type" else level, "text", {**named, "type": value})
            )
        elif level == "entity":
            parts.append("No owner")
        elif named.get("entity", "") is not None or level not in (*_NAMED_BY_AN_ENTITY, "cost_centre"):
            parts.append("Unlabelled" if level in SEGMENT_LEVELS else f"No {level_label(level)}")
    return " / ".join(parts)
