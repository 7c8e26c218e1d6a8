"""A user of the dashboards, and the entities for which they hold each right."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, get_args

from ledger.access import EVERYONE, Viewer

Right = Literal["compliance", "finance", "engineering", "operate"]
RIGHTS: tuple[Right, ...] = get_args(Right)


@dataclass(frozen=True)
class User:
    author: str | None
    """The verified identity, which actions record. None where there is no login."""
    rights: Mapping[Right, Viewer]

    def viewer(self, *rights: Right) -> Viewer | None:
        """The entities for which any of these is held, or None where none is."""
        held = [self.rights[right].entities for right in rights if right in self.rights]
        if None in held:
            return EVERYONE
        return Viewer(frozenset().union(*filter(None, held))) if held else None

    @property
    def operates(self) -> Viewer | None:
        """Whose cache they may switch off and purge."""
        return self.viewer("operate")

    @property
    def erases(self) -> Viewer | None:
        """Whose people and documents they may hold and erase. That takes both compliance and operate."""
        held = self.viewer("compliance"), self.operates
        limits = [each.entities for each in held if each and each.entities is not None]
        if None in held:
            return None
        if not limits:
            return EVERYONE
        return Viewer(both) if (both := frozenset.intersection(*limits)) else None


LOCAL = User(None, dict.fromkeys(RIGHTS, EVERYONE))
"""With no login, whoever reaches the loopback port."""
NOBODY = User(None, {})
"""With a login, whoever has yet to sign in."""
