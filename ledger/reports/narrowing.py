"""Cuts a report down to what lies behind one of its figures."""

from collections.abc import Collection, Mapping
from types import MappingProxyType

from ledger.core.errors import BadInput

Only = Mapping[str, str]
"""By key, the one value to keep."""
ALL: Only = MappingProxyType({})
NOBODY = "(none)"
"""Chooses the rows that have no value for the key, such as those of no known owner."""


def equal(*columns: str) -> dict[str, str]:
    """For each column, the SQL test of a key of the same name."""
    return {each: f"{each} IS NOT DISTINCT FROM nullif(${each}::VARCHAR, '{NOBODY}')" for each in columns}


def check(only: Only, choices: Mapping[str, Collection[str]]) -> None:
    """A typo must not read as nothing found."""
    for key, known in choices.items():
        if key in only and only[key] not in known:
            raise BadInput(f"{only[key]!r} is not a {key}; choose from: {', '.join(known) or 'none'}")


def titled(title: str, only: Only) -> str:
    """So that a file never passes for the whole report."""
    return f"{title}, only {', '.join(f'{key} {value}' for key, value in only.items())}" if only else title
