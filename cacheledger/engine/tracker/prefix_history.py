"""A bounded history of the prompts that a replica has served. It holds hashes of blocks, and no tokens."""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Generic, TypeVar

from cacheledger.engine.tracker.radix_tree import CacheKey, IntArray

BLOCK_TOKENS = 64

V = TypeVar("V")


class PrefixHistory(Generic[V]):
    """Keeps at least the newest `limit` hashes, and at most twice as many."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._new: dict[int, V] = {}
        self._old: dict[int, V] = {}

    def __len__(self) -> int:
        return len(self._new) + len(self._old)

    def get(self, block_hash: int) -> V | None:
        return self._new.get(block_hash) or self._old.get(block_hash)

    def put(self, block_hash: int, value: V) -> None:
        if len(self._new) >= self._limit:
            self._old, self._new = self._new, {}
        self._new[block_hash] = value


@dataclass(slots=True)
class StoreProgress:
    """How much of what a request computed has been stored in the cache."""

    losses: int
    stored_until: int
    finished: bool = False


@dataclass(slots=True)
class BlockHashes:
    """The token at which each block of a request ends, and the hash of its cache key up to there."""

    progress: StoreProgress
    ends: IntArray = field(default_factory=lambda: array("q"))
    keys: IntArray = field(default_factory=lambda: array("q"))

    def overlapping(self, start: int, end: int) -> IntArray:
        return self.keys[bisect_right(self.ends, start) : bisect_left(self.ends, end) + 1]

    def continue_with(self, reader: "BlockHashes", end: int) -> None:
        """Adds the blocks of this request's output, which are known only once a later prompt includes it."""
        if self.ends:
            part = slice(bisect_right(reader.ends, self.ends[-1]), bisect_left(reader.ends, end) + 1)
            self.ends += reader.ends[part]
            self.keys += reader.keys[part]


def hash_blocks(
    starts: Sequence[int], key: CacheKey, content: IntArray
) -> Iterator[tuple[int, int, int, int]]:
    """Yields each block's segment and end, and the hashes of the text and of the key up to that end.

    A block never crosses a segment boundary. In a trace, a block is one element, split at any boundary.
    """
    text, key_hash, offsets = 0, hash(key.namespace), key.offsets
    if offsets is None:
        # Slicing bytes is quicker than slicing an array and then converting the slice.
        text_bytes, key_bytes = content.tobytes(), key.elements.tobytes()
        text_width, key_width = content.itemsize, key.elements.itemsize
        for segment, (first, stop) in enumerate(pairwise(starts)):
            for start, end in pairwise((*range(first, stop, BLOCK_TOKENS), stop)):
                text = hash((text, text_bytes[start * text_width : end * text_width]))
                key_hash = hash((key_hash, key_bytes[start * key_width : end * key_width]))
                yield segment, end, text, key_hash
        return
    for segment, (start, stop) in enumerate(pairwise(starts)):
        while start < stop:
            index = bisect_right(offsets, start) - 1
            if index >= len(key.elements):
                return
            end = min(offsets[index + 1], stop)
            text, key_hash = hash((text, content[index])), hash((key_hash, key.elements[index]))
            yield segment, end, text, key_hash
            start = end
