"""Says in words, with display names, what a report's arguments narrow it to."""

from collections.abc import Iterator, Mapping
from typing import Any

from ledger.analytics.reader import Filters, LedgerReader
from ledger.analytics.visible_engines import is_engine_visible
from ledger.reports.catalogue.definition import ReportDefinition
from ledger.reports.display_names import DisplayNames
from ledger.reports.row_filters import NO_VALUE

_LABELS = {
    "consumer": "Recipient",
    "writer_entity": "Writer",
    "code": "Finding",
    "place": "Jurisdiction",
    "source": "From",
    "target": "To",
    "way": "How",
    "population": "User group",
    "route": "Service",
}
_COLUMN_KEYS = {
    "place": "owner_place",
    "source": "from_place",
    "target": "to_place",
    "verdict": "state",
    "way": "kind",
    "segment_type": "type",
}
"""For an argument, the key of a column with such values, which decides how `DisplayNames` words them."""


def describe_arguments(
    reader: LedgerReader, definition: ReportDefinition, values: Mapping[str, Any], filters: Filters
) -> dict[str, str]:
    """Returns the text of each argument that narrows the report, by its label."""
    chosen = list(_narrowing_arguments(definition, values))
    if not chosen:
        return {}
    names = DisplayNames(reader.policies, filters.zone)
    # An id that a limited viewer guessed must not reveal the name of what it may not see.
    names.engines = {key: name for key, name in names.engines.items() if is_engine_visible(reader, key)}
    if (limit := reader.viewer.entities) is not None:
        checked = {
            value
            for each in definition.parameters
            if each.names_entity
            for value in _as_list(values[each.name])
        }
        names.entities = {key: name for key, name in names.entities.items() if key in limit | checked}
        names.projects = {key: name for key, name in names.projects.items() if key[0] in limit}
    entities = (
        [value for _, key, value in chosen if key == "entity"] or filters.entities or sorted(limit or ())
    )
    entity = entities[0] if len(entities) == 1 else None

    def words(key: str, value: object) -> str:
        if value is None or value == NO_VALUE:
            return "None"
        if value is True:
            return "Yes"
        key = _COLUMN_KEYS.get(key, key)
        return names.words(key, "text", {"entity": entity, key: str(value)})

    return {label: ", ".join(words(key, each) for each in _as_list(value)) for label, key, value in chosen}


def _narrowing_arguments(
    definition: ReportDefinition, values: Mapping[str, Any]
) -> Iterator[tuple[str, str, Any]]:
    """Yields the label, key and value of each."""
    for parameter in definition.parameters:
        value = values[parameter.name]
        if value is False or value in (None, "", []):
            continue
        if isinstance(value, dict):
            yield from ((_label(key), key, each) for key, each in value.items())
        elif parameter.label or parameter.row_filter or parameter.names_entity:
            yield parameter.label or _label(parameter.name), parameter.name, value


def _label(key: str) -> str:
    return _LABELS.get(key) or key.replace("_", " ").capitalize()


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
