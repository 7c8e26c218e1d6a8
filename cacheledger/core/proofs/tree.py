"""An RFC 6962 Merkle tree that grows in batches, holding only its right edge."""

from collections.abc import Iterable, Sequence
from hashlib import sha256
from typing import NamedTuple

HASH_BYTES = 32
TILE_LEVEL = 8
"""Nodes from this level up are worth keeping; those below are quick to recompute from 256 leaves."""


class MerkleNode(NamedTuple):
    """The root of the complete subtree over leaves `number << level` up to `(number + 1) << level`."""

    level: int
    number: int
    hash: bytes


def leaf_hashes(leaves: Iterable[bytes]) -> list[bytes]:
    return [sha256(b"\x00" + leaf).digest() for leaf in leaves]


def node_hash(left: bytes, right: bytes) -> bytes:
    return sha256(b"\x01" + left + right).digest()


def root_of_subtrees(subtrees: Sequence[bytes]) -> bytes:
    """The root over complete subtrees that are given from left to right, each smaller than the last."""
    if not subtrees:
        return sha256().digest()
    root = subtrees[-1]
    for left in reversed(subtrees[:-1]):
        root = node_hash(left, root)
    return root


class MerkleTree(NamedTuple):
    size: int = 0
    edge: tuple[bytes, ...] = ()
    """The roots of the complete subtrees, one for each set bit of `size`, the largest first."""

    @property
    def root(self) -> bytes:
        return root_of_subtrees(self.edge)

    def extend(self, hashes: Sequence[bytes]) -> tuple["MerkleTree", list[MerkleNode]]:
        """The tree with these leaf hashes added, and the nodes that they complete from TILE_LEVEL up."""
        levels = [level for level in reversed(range(self.size.bit_length())) if self.size >> level & 1]
        edge = dict(zip(levels, self.edge, strict=True))
        nodes: list[MerkleNode] = []
        row, start, level = list(hashes), self.size, 0
        while row:
            if level >= TILE_LEVEL:
                nodes += [MerkleNode(level, number, each) for number, each in enumerate(row, start)]
            if start & 1:
                row.insert(0, edge.pop(level))
            if len(row) & 1:
                edge[level] = row.pop()
            row = [sha256(b"\x01" + a + b).digest() for a, b in zip(row[::2], row[1::2], strict=True)]
            start, level = start >> 1, level + 1
        return MerkleTree(
            self.size + len(hashes), tuple(edge[each] for each in sorted(edge, reverse=True))
        ), nodes
