"""Who is calling, and the entities that they may see or act on. Nothing here defaults to everyone."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, get_args

from cacheledger.core.errors import Forbidden

Right = Literal["compliance", "finance", "engineering", "operate"]
RIGHTS: tuple[Right, ...] = get_args(Right)
_TOKEN_SUFFIX = re.compile(r" via API token \d+\Z")


@dataclass(frozen=True)
class Viewer:
    entities: frozenset[str] | None
    """The entities whose data may be seen. None means all of them, and also traffic that has no entity."""

    def check(self, entity: str | None) -> None:
        """Raises Forbidden for an entity beyond the limit. None stands for an action on every entity."""
        if self.entities is not None and entity is None:
            raise Forbidden("this concerns every entity, and you may act only on your own")
        if self.entities is not None and entity not in self.entities:
            raise Forbidden(f"you may not see or act on the entity {entity!r}")


EVERYONE = Viewer(None)


class Grantee(NamedTuple):
    """What the access file's grants knew a signed-in user by."""

    user: str | None
    groups: tuple[str, ...]


@dataclass(frozen=True)
class Principal:
    """The caller of a service or a report."""

    author: str
    """The name that the admin log records. It is empty until someone with no login has typed one."""
    rights: Mapping[Right, Viewer]
    """The entities for which each right is held."""
    grantee: Grantee | None = field(default=None, compare=False)
    """None unless the rights come from the access file."""

    def with_any(self, *rights: Right) -> Viewer | None:
        """The entities for which at least one of these rights is held, or None if there are none."""
        limits = [self.rights[right].entities for right in rights if right in self.rights]
        if not limits:
            return None
        if None in limits:
            return EVERYONE
        return Viewer(frozenset(entity for limit in limits for entity in limit or ()))

    def with_all(self, *rights: Right) -> Viewer | None:
        """The entities for which every one of these rights is held, or None if there are none."""
        if not rights or any(right not in self.rights for right in rights):
            return None
        limits = [limit for right in rights if (limit := self.rights[right].entities) is not None]
        if not limits:
            return EVERYONE
        common = frozenset.intersection(*limits)
        return Viewer(common) if common else None

    def viewer(self, *rights: Right) -> Viewer:
        """As `with_any`, but raises Forbidden if none of the rights is held."""
        viewer = self.with_any(*rights)
        if viewer is None:
            raise Forbidden(f"you need the right {' or '.join(map(repr, rights))} for this")
        return viewer

    def has_right(self, right: Right, entity: str | None) -> bool:
        """Whether `require` would pass."""
        viewer = self.with_any(right)
        return viewer is not None and (viewer.entities is None or entity in viewer.entities)

    def require(self, right: Right, entity: str | None) -> None:
        """Raises Forbidden unless the right is held for the entity. None asks for it over all entities."""
        self.viewer(right).check(entity)


def token_author(issuer: str, token: int) -> str:
    """The name under which an API token's actions are recorded."""
    return f"{issuer} via API token {token}"


def is_token_author(author: str) -> bool:
    return _TOKEN_SUFFIX.search(author) is not None


def person_behind(author: str) -> str:
    """Who answers for an author's actions, to tell two people apart. For an API token, that is its issuer."""
    return _TOKEN_SUFFIX.sub("", author.strip()).casefold()


def administrator(author: str) -> Principal:
    """Holds every right. It is for callers who can open the database itself, as the command does."""
    return Principal(author, dict.fromkeys(RIGHTS, EVERYONE))


SYSTEM = administrator("cacheledger")
"""The principal of what the ledger does by itself."""
