"""The entities, engines and models that a menu may offer to a viewer."""

from collections.abc import Mapping

from ledger.access import Viewer
from ledger.analytics.entities import counterparties, entities_in_traffic
from ledger.analytics.reader import LedgerReader
from ledger.analytics.visible_engines import is_engine_visible


def known_entities(reader: LedgerReader, names: Mapping[str, str]) -> dict[str, str]:
    """Returns the viewer's own entities, and the other parties to their reuses and findings."""
    if (limit := reader.viewer.entities) is None:
        return dict(names)
    known = limit | counterparties(reader)
    return {key: name for key, name in names.items() if key in known}


def targetable_entities(reader: LedgerReader, names: Mapping[str, str], viewer: Viewer) -> dict[str, str]:
    """Returns the entities that the viewer may act on, with those that have traffic and are in no policy."""
    ids = (
        [*names, *sorted(entities_in_traffic(reader))] if viewer.entities is None else sorted(viewer.entities)
    )
    return {key: names.get(key, key) for key in ids}


def known_engines(reader: LedgerReader, names: Mapping[str, str]) -> dict[str, str]:
    return {key: name for key, name in names.items() if is_engine_visible(reader, key)}


def known_models(reader: LedgerReader) -> list[str]:
    rows = reader.rows("SELECT DISTINCT engine, model FROM starts")
    return sorted({row["model"] for row in rows if is_engine_visible(reader, row["engine"])})
