"""Chooses the admin actions that the audit trail shows: by period, entity, author and the viewer's rights."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import msgspec

from cacheledger.core.entries import ADMIN_LOG
from ledger.access import Right, Viewer
from ledger.analytics.projections.rollups.sums import roll_up_sql
from ledger.analytics.reader import Filters, LedgerReader
from ledger.analytics.visible_engines import is_engine_visible
from ledger.reports.action_descriptions import is_automatic
from ledger.services.cases.grouping import group_findings
from ledger.store import logs

_KINDS_BY_RIGHT: dict[Right, str] = {
    "compliance": """case_acknowledged case_assigned case_accepted case_resolved case_commented case_reopened
        look_up hold hold_lifted erasure link_destroyed erasure_receipt public_prompt public_prompt_removed
        api_key api_key_revoked revalidation switch_off switch_on purge purge_closed""",
    "finance": "accounts owners budgets budget_alert usage_imported import_voided import_moved",
    "engineering": "switch_off switch_on purge purge_closed revalidation",
}
"""What each right shows to a limited viewer. Any other kind is shown only to a viewer of all entities."""
_SHEETS = ("accounts", "owners", "budgets")


class ActionSelector:
    def __init__(self, reader: LedgerReader, rights: Mapping[Right, Viewer]) -> None:
        """`rights` matter only to a limited viewer."""
        self._reader, self._rights = reader, rights

    def entries(self, filters: Filters, by_people: bool = False) -> list[int]:
        """The index of each action to show, newest first. An entity filter keeps those that name one."""
        return [
            index
            for index, entry in self._read(0, self._reader.sizes.get(ADMIN_LOG, 0))
            if entry["received"] in filters.period
            and not (by_people and is_automatic(entry))
            and (not filters.entities or not self._entities(entry["event"]).isdisjoint(filters.entities))
            and self._is_visible(entry["event"])
        ][::-1]

    def is_visible(self, index: int) -> bool:
        return any(self._is_visible(entry["event"]) for _, entry in self._read(index, index + 1))

    def _read(self, start: int, end: int) -> list[tuple[int, dict[str, Any]]]:
        with self._reader.ledger.database.reading() as connection:
            bundles = list(logs.bundles(connection, ADMIN_LOG, start, end))
        return [(bundle.first, msgspec.json.decode(bundle.lines())) for bundle in bundles]

    def _is_visible(self, action: Mapping[str, Any]) -> bool:
        """A limited viewer needs the action's right for every entity that it names, so learns of no other."""
        limit = self._reader.viewer.entities
        if limit is None:
            return True
        covered = {
            entity
            for right, viewer in self._rights.items()
            if action["kind"] in _KINDS_BY_RIGHT.get(right, "").split()
            for entity in (limit if viewer.entities is None else limit & viewer.entities)
        }
        engine = action.get("aim", {}).get("engine")
        if not covered or (engine and not is_engine_visible(self._reader, engine)):
            return False
        named = self._entities(action)
        return bool(named) and named <= covered

    def _entities(self, action: Mapping[str, Any]) -> set[str | None]:
        """The entities that an action names. None stands for a part of it that concerns no one entity."""
        return set(self._named(action))

    def _named(self, action: Mapping[str, Any]) -> Iterator[str | None]:
        kind = action["kind"]
        if kind in _SHEETS:
            rows = (*action[kind], *action.get("removed", ()))
            yield from (row.get("target", row).get("entity") for row in rows)
        elif "case" in action:
            yield from self._case_parties.get(action["case"], ())
        elif "boot" in action:
            yield from self._imported_entities[action["boot"]]
            yield from (entity for entity, _ in action.get("recorded", ()))
        elif target := action.get("aim") or action.get("target"):
            yield target.get("entity")
        else:
            yield from action.get("entities") or action.get("tenants") or ()

    @cached_property
    def _case_parties(self) -> dict[str, set[str]]:
        return {case.key.id: case.key.parties for case in group_findings(self._reader).cases}

    @cached_property
    def _imported_entities(self) -> dict[str, list[str | None]]:
        """By import, as its usage now stands. One that was voided has none."""
        found = defaultdict(list)
        with self._reader.unrestricted() as whole:
            for row in whole.rows(f"SELECT DISTINCT boot, entity FROM {roll_up_sql('imports')}"):
                found[row["boot"]].append(row["entity"])
        return found
