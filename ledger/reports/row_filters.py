"""Row filters, which narrow a report to the rows behind one of its figures."""

from collections.abc import Collection, Mapping
from types import MappingProxyType

from cacheledger.core.errors import BadInput

RowFilter = Mapping[str, str]
"""Maps a filter's key to the value that rows must have."""
ALL_ROWS: RowFilter = MappingProxyType({})
NO_VALUE = "(none)"
"""Chooses the rows that have no value for the key, such as those of no known owner."""


def equality_conditions(*columns: str) -> dict[str, str]:
    """Returns, for each column, an SQL condition that it equals the parameter of the same name."""
    return {each: f"{each} IS NOT DISTINCT FROM nullif(${each}::VARCHAR, '{NO_VALUE}')" for each in columns}


def check_choices(only: RowFilter, choices: Mapping[str, Collection[str]]) -> None:
    """Raises `BadInput` for a value that is not a choice, so that a typo never gives an empty result."""
    for key, known in choices.items():
        if key in only and only[key] not in known:
            raise BadInput(f"{only[key]!r} is not a {key}; choose from: {', '.join(known) or 'none'}")
