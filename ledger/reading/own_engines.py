"""The engines that a limited viewer may know of: those seen to serve its entities or to hold their state."""

from typing import Any
from weakref import WeakKeyDictionary

from ledger.reading.reader import Reader

_ELSEWHERE = "another engine"
_known: WeakKeyDictionary[Reader, frozenset[str]] = WeakKeyDictionary()


def own_engines(reader: Reader) -> frozenset[str] | None:
    """None is every engine, for a viewer of all entities."""
    if reader.viewer.entities is None:
        return None
    if reader not in _known:
        with reader.only_between(0):
            rows = reader.rows(
                """SELECT DISTINCT engine FROM hits UNION SELECT DISTINCT engine FROM holdings
                UNION SELECT DISTINCT engine FROM findings"""
            )
        _known[reader] = frozenset(row["engine"] for row in rows)
    return _known[reader]


def is_own(reader: Reader, engine: str | None) -> bool:
    return (own := own_engines(reader)) is None or engine in own


def unnamed(reader: Reader, row: dict[str, Any]) -> dict[str, Any]:
    """For an answer that every engine owes, such as to a purge: it counts even where it has no name."""
    return row if is_own(reader, row["engine"]) else row | {"engine": _ELSEWHERE}
