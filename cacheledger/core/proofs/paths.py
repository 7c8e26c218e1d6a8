"""Inclusion and consistency proofs (RFC 6962, 2.1.1 and 2.1.2), as pairs of prove and check.

A proof of either kind has O(log n) hashes. Each pair walks the same list of sibling ranges.
"""

from collections.abc import Callable, Sequence

from cacheledger.core.errors import CheckFailed
from cacheledger.core.proofs.tree import HASH_BYTES, node_hash, root_of_subtrees

NodeReader = Callable[[int, int], bytes]
"""Gives the hash of the complete subtree at a level and number."""


def range_root(start: int, end: int, read: NodeReader) -> bytes:
    """The root over leaves `start` up to `end`, which must be a subtree of some tree."""
    subtrees = []
    while start < end:
        level = (end - start).bit_length() - 1
        subtrees.append(read(level, start >> level))
        start += 1 << level
    return root_of_subtrees(subtrees)


def prove_inclusion(index: int, size: int, read: NodeReader) -> list[bytes]:
    return [range_root(start, end, read) for start, end in _siblings(index, size)]


def check_inclusion(index: int, size: int, leaf_hash: bytes, proof: Sequence[bytes], root: bytes) -> None:
    if not 0 <= index < size:
        raise CheckFailed(f"entry {index} is not in a log of {size} entries")
    siblings = _siblings(index, size)
    _check_shape([leaf_hash, *proof], 1 + len(siblings))
    reached = leaf_hash
    for (start, _), sibling in zip(siblings, proof, strict=True):
        reached = node_hash(reached, sibling) if start > index else node_hash(sibling, reached)
    if reached != root:
        raise CheckFailed(f"the proof of entry {index} does not lead to the signed root")


def prove_consistency(old_size: int, size: int, read: NodeReader) -> list[bytes]:
    if old_size == size:
        return []
    first, siblings = _shared_subtree(old_size, size)
    ranges = [(first, old_size), *siblings] if first else siblings
    return [range_root(start, end, read) for start, end in ranges]


def check_consistency(old_size: int, size: int, old_root: bytes, root: bytes, proof: Sequence[bytes]) -> None:
    if not 0 < old_size <= size:
        raise CheckFailed(f"a log of {size} entries cannot be shown to extend one of {old_size}")
    if old_size == size:
        _check_shape(proof, 0)
        reached_old, reached = root, old_root
    else:
        first, siblings = _shared_subtree(old_size, size)
        hashes = list(proof) if first else [old_root, *proof]
        _check_shape(hashes, 1 + len(siblings))
        reached_old = reached = hashes[0]
        for (start, _), sibling in zip(siblings, hashes[1:], strict=True):
            if start >= old_size:
                reached = node_hash(reached, sibling)
            else:
                reached_old, reached = node_hash(sibling, reached_old), node_hash(sibling, reached)
    if (reached_old, reached) != (old_root, root):
        raise CheckFailed(f"the log of {size} entries does not extend the one of {old_size}")


def _siblings(index: int, size: int) -> list[tuple[int, int]]:
    """The ranges beside the path from a leaf to the root, the nearest first."""
    start, end, ranges = 0, size, []
    while end - start > 1:
        middle = start + (1 << (end - start - 1).bit_length() - 1)
        if index < middle:
            ranges.append((middle, end))
            end = middle
        else:
            ranges.append((start, middle))
            start = middle
    return ranges[::-1]


def _shared_subtree(old_size: int, size: int) -> tuple[int, list[tuple[int, int]]]:
    """Where the old tree's last complete subtree starts, and that subtree's siblings in the new tree."""
    first = old_size & (old_size - 1)
    return first, [each for each in _siblings(old_size - 1, size) if not first <= each[0] < old_size]


def _check_shape(hashes: Sequence[bytes], count: int) -> None:
    if len(hashes) != count or any(len(each) != HASH_BYTES for each in hashes):
        raise CheckFailed("the proof has the wrong number or size of hashes")
