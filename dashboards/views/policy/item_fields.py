"""For each kind of item in a policy: its words, its columns and the fields of its form."""

from collections.abc import Mapping
from datetime import date
from typing import Any, NamedTuple

import streamlit as st

from cacheledger.core.policy.model import EnginePolicy, Permission, Policy
from cacheledger.core.scopes import SENSITIVITIES
from ledger.services.policy_editing import Section


class SectionWords(NamedTuple):
    title: str
    new: str
    about: str
    id_label: str
    id_help: str


SECTIONS: dict[Section, SectionWords] = {
    "jurisdictions": SectionWords(
        "Places",
        "Add a place",
        "A place is a territory with its own data rules, such as a country or a free zone. Add these first.",
        "Id",
        "A short code of your choice, such as de. The policy's text calls a place a jurisdiction.",
    ),
    "entities": SectionWords(
        "Entities",
        "Add an entity",
        "An entity is a company or unit that owns data and pays for usage.",
        "Id",
        "The code by which API keys and requests name it, such as bank. It cannot be changed later.",
    ),
    "projects": SectionWords(
        "Projects",
        "Add a project",
        "A project belongs to one entity. Listing it gives it a readable name in reports.",
        "Id",
        "The code by which API keys and requests name it, such as claims.",
    ),
    "engines": SectionWords(
        "Engines",
        "Add an engine",
        "An engine is a server that runs the model and holds the cache. Say where each one is.",
        "Id",
        "The name that your engineers gave the server (CACHELEDGER_ENGINE). It must match exactly.",
    ),
    "transfers": SectionWords(
        "Transfers",
        "Add a permission",
        "Data may leave its owner's place only with a permission, which holds in one direction.",
        "Reference",
        "Your own short name for it, such as scc-2026. Reports quote it.",
    ),
    "sharing": SectionWords(
        "Sharing",
        "Add a permission",
        "One entity's data may serve another only with a permission, which holds in one direction.",
        "Reference",
        "Your own short name for it, such as group-manuals. Reports quote it.",
    ),
}


def display_names(items: Mapping[str, Any]) -> dict[str, str]:
    """A menu tells its options apart by their text, so a name is followed by its id."""
    return {
        key: f"{name} ({key})" if (name := getattr(each, "name", None)) else key
        for key, each in items.items()
    }


def choose(
    label: str, options: Mapping[str, str], current: str | None, empty: str = "Not stated"
) -> str | None:
    labels = {"": empty, **options}
    return st.selectbox(label, list(labels), list(labels).index(current or ""), labels.__getitem__) or None


def draw_fields(policy: Policy, section: Section, item: Any) -> dict[str, Any]:
    """Draws all but the id, and returns the values by TOML key. `item` is None for a new one."""
    if section in ("transfers", "sharing"):
        return _draw_permission(_sides(policy, section), item)
    values: dict[str, Any] = {"name": st.text_input("Name", (item and item.name) or "").strip() or None}
    if section in ("entities", "engines"):
        values["jurisdiction"] = choose(
            "Place", display_names(policy.jurisdictions), item and item.jurisdiction
        )
    if section == "engines":
        current = (item or EnginePolicy()).replicas
        copies = st.number_input("Running copies", 1, 4096, current, help="Its replicas, each with a cache.")
        if copies != current:
            values["replicas"] = copies
    return values


def item_cells(policy: Policy, section: Section, key: str, item: Any) -> dict[str, str]:
    """An item's row in the list, by heading."""
    if isinstance(item, Permission):
        sides = _sides(policy, section)
        return {
            "Reference": key,
            "From": sides[item.source],
            "To": sides[item.target],
            "Kinds of data": ", ".join(item.sensitivities).capitalize(),
            "First day": str(_bound(item.valid_from) or "Any"),
            "Last day": str(_bound(item.valid_until) or "No end"),
            "Legal basis": item.basis or "",
        }
    cells = {"Id": key, "Name": item.name or ""}
    if section in ("entities", "engines"):
        cells["Place"] = display_names(policy.jurisdictions).get(item.jurisdiction, "Not stated")
    if section == "engines":
        cells["Running copies"] = str(item.replicas)
    return cells


def _sides(policy: Policy, section: Section) -> dict[str, str]:
    return display_names(policy.jurisdictions if section == "transfers" else policy.entities)


def _draw_permission(sides: Mapping[str, str], item: Permission | None) -> dict[str, Any]:
    values: dict[str, Any] = {
        "from": choose("From", sides, item.source if item else None, "Choose one"),
        "to": choose("To", sides, item.target if item else None, "Choose one"),
    }
    with st.container(horizontal=True, width=2000):  # A row of their own.
        values["sensitivities"] = st.multiselect(
            "Kinds of data",
            SENSITIVITIES,
            item.sensitivities if item else (),
            str.capitalize,
            help="Its sensitivities. Public data needs no permission.",
            wrap=True,
        )
        for key, label in (("valid_from", "First day (UTC)"), ("valid_until", "Last day (UTC)")):
            day = _bound(getattr(item, key)) if item else None
            help_text = "The day itself is included. Leave it empty for no limit."
            values[key] = st.date_input(label, day, date.min, date.max, help=help_text, format="YYYY-MM-DD")
    with st.container(width=2000):
        values["basis"] = st.text_input("Legal basis", (item and item.basis) or "").strip() or None
    return values


def _bound(day: date) -> date | None:
    return None if day in (date.min, date.max) else day
