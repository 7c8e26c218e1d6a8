"""One proof for many entries: a log listed from left to right, as leaves and roots of complete subtrees.

Between two entries that are d apart it takes at most 2 log2(d) hashes, and O(log n) memory to check.
"""

from collections.abc import Iterable, Iterator

from cacheledger.core.errors import CheckFailed
from cacheledger.core.proofs.tree import node_hash, root_of_subtrees


def covering_subtrees(start: int, end: int) -> Iterator[tuple[int, int]]:
    """The level and number of each of the fewest complete subtrees that hold leaves `start` up to `end`."""
    while start < end:
        level = (end - start).bit_length() - 1
        if start:
            level = min(level, (start & -start).bit_length() - 1)
        yield level, start >> level
        start += 1 << level


class CompactRange:
    """Builds a log's root from its subtrees, in order. It keeps the `wanted` nodes' hashes in `seen`."""

    def __init__(self, wanted: Iterable[tuple[int, int]] = ()) -> None:
        self.size = 0
        self.seen: dict[tuple[int, int], bytes] = {}
        self._wanted = frozenset(wanted)
        self._edge: list[bytes] = []

    @property
    def root(self) -> bytes:
        return root_of_subtrees(self._edge)

    def add(self, level: int, root: bytes) -> None:
        number = self.size >> level
        if number << level != self.size:
            raise CheckFailed(f"no subtree of level {level} starts at entry {self.size}")
        self.size += 1 << level
        while True:
            if self._wanted and (level, number) in self._wanted:
                self.seen[level, number] = root
            if not number & 1:
                break
            root, level, number = node_hash(self._edge.pop(), root), level + 1, number >> 1
        self._edge.append(root)
