"""What SGLang's cache gained or lost, in one form for both of the ways in which we learn of it."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, Protocol

from cacheledger.core.events import Tier
from cacheledger.engine.messages import Pages


class CacheChange(NamedTuple):
    kind: Literal["stored", "removed", "cleared"]
    pages: Pages
    tier: Tier = "device"
    end: int | None = None
    """The key position at which an insert's pages end. None for pages copied from another tier."""


class ChangeSource(Protocol):
    def take(self, inserted_until: int | None = None) -> Sequence[CacheChange]:
        """The changes since the last call, in order. After an insert, pass the position that it reached."""
