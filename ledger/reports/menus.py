"""The names that a menu may offer to a viewer. A limited one is offered only those that it has met."""

from collections.abc import Mapping

from ledger.reading.own_engines import is_own
from ledger.reading.reader import Reader

_PARTIES = """SELECT DISTINCT unnest([owner, writer_entity, consumer]) AS entity FROM (
    SELECT DISTINCT owner, writer_entity, consumer FROM reuse_days
    UNION SELECT DISTINCT owner, writer_entity, consumer FROM findings)"""


def known_entities(reader: Reader, names: Mapping[str, str]) -> dict[str, str]:
    """The viewer's own, and the other parties to their reuses and findings."""
    if (limit := reader.viewer.entities) is None:
        return dict(names)
    met = limit | {row["entity"] for row in reader.rows(_PARTIES)}
    return {key: name for key, name in names.items() if key in met}


def known_engines(reader: Reader, names: Mapping[str, str]) -> dict[str, str]:
    return {key: name for key, name in names.items() if is_own(reader, key)}


def known_models(reader: Reader) -> list[str]:
    rows = reader.rows("SELECT DISTINCT engine, model FROM starts")
    return sorted({row["model"] for row in rows if is_own(reader, row["engine"])})
