"""The entities that a viewer knows of, and the check that a name is one of them."""

from collections.abc import Collection

from cacheledger.core.errors import NotFound
from ledger.analytics.reader import LedgerReader

_MAX_LISTED = 20
_COUNTERPARTIES_SQL = """SELECT DISTINCT unnest([owner, writer_entity, consumer]) AS entity FROM (
    SELECT DISTINCT owner, writer_entity, consumer FROM reuse_days
    UNION SELECT DISTINCT owner, writer_entity, consumer FROM findings)"""
_IN_TRAFFIC_SQL = """SELECT entity FROM hits UNION SELECT owner FROM stores
    UNION SELECT unnest([owner, consumer]) FROM (SELECT DISTINCT owner, consumer FROM reuse_days)"""


def counterparties(reader: LedgerReader) -> set[str]:
    """Returns the entities that are party to a reuse or finding that the viewer may see."""
    return _entities_from(reader, _COUNTERPARTIES_SQL)


def require_known_entities(reader: LedgerReader, names: Collection[str]) -> None:
    """Raises `NotFound` for an entity that is in no policy and no traffic.

    Without this, a mistyped entity would read as one with no findings. A limited viewer knows only its own
    entities and their counterparties, so the error does not reveal whether any other entity exists.
    """
    own = reader.viewer.entities
    if own is None:
        known = {name for version in reader.policies.versions for name in version.policy.entities}
    else:
        known = set(own)
    if not known.issuperset(names):
        known |= _entities_from(reader, _IN_TRAFFIC_SQL) if own is None else counterparties(reader)
    for name in names:
        if name not in known:
            raise NotFound(f"the ledger knows no entity {name!r}; {_hint(reader, name, known)}")


def _entities_from(reader: LedgerReader, sql: str) -> set[str]:
    return {row["entity"] for row in reader.rows(sql) if row["entity"]}


def _hint(reader: LedgerReader, name: str, known: set[str]) -> str:
    """Reports show an entity's display name while flags take its id, so the two are easily confused."""
    ids = {entity.casefold(): entity for entity in sorted(known)}
    for version in reader.policies.versions:
        for key, entity in version.policy.entities.items():
            if entity.name and key in known:
                ids[entity.name.casefold()] = key
    if intended := ids.get(name.strip().casefold()):
        return f"write its id, {intended!r}"
    return f"it knows: {', '.join(sorted(known)[:_MAX_LISTED]) or 'none'}"
