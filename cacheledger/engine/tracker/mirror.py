"""Which request computed each position of the engine's tree, and in which tiers it sits."""

from array import array
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from cacheledger.core.events import Tier
from cacheledger.engine.tracker.radix_tree import (
    CacheKey,
    IntArray,
    RadixNode,
    RadixTree,
    common_prefix_length,
)
from cacheledger.engine.tracker.request import TrackedRequest


class TierCopy(NamedTuple):
    writer: TrackedRequest
    written_at: int


MirrorNode: TypeAlias = RadixNode[dict[Tier, TierCopy]]
"""Positions with one history. A node with no copy only leads to its children."""


class CacheMirror:
    """Its size follows the cache's: a node goes when no tier holds it or anything below it.

    Only each node's first and last page are indexed, since a page is often one token. That finds all
    that an engine reports: it evicts from the leaves up and copies from the root down.
    """

    def __init__(self, page_size: int) -> None:
        self.tree: RadixTree[dict[Tier, TierCopy]] = RadixTree(page_size, {}, dict.copy)
        self._by_page: dict[int, list[MirrorNode]] = {}

    def cover(self, key: CacheKey, start: int, pages: IntArray) -> list[MirrorNode]:
        """The nodes that are exactly these pages of the key, made where they are missing."""
        size = self.tree.page_size
        end = start + len(pages) * size
        path, reached = self.tree.match(key, end)
        if path and reached < path[-1].end:
            path[-1] = self._split(path[-1], reached)
        if reached < end:
            path.append(self.tree.grow(path[-1] if path else self.tree.root, key, end, {}))
        nodes = [node for node in path if node.end > start]
        if nodes[0].start < start:
            self._split(nodes[0], start)
        for node in nodes:
            self._unindex(node)
            node.pages = pages[(node.start - start) // size : (node.end - start) // size]
            self._index(node)
        return nodes

    def find(self, pages: Sequence[int], tier: Tier | None) -> Iterator[MirrorNode]:
        """The nodes that are exactly the known ones of these pages, and are in `tier` if one is given."""
        names, size = array("q", pages), self.tree.page_size
        at = done = 0
        while at < len(names):
            name = names[at]
            known = self._by_page.get(name)
            holders = known and [node for node in known if tier is None or tier in node.value]
            if not holders:
                at += 1
                continue
            node = min(holders, key=lambda each: bool(each.children))
            if node.pages[0] == name:
                count = common_prefix_length(node.pages, names[at : at + len(node.pages)])
                at = done = at + count
                if count < len(node.pages):
                    node = self._split(node, node.start + count * size)
            else:
                count = common_prefix_length(
                    node.pages[::-1], names[max(done, at + 1 - len(node.pages)) : at + 1][::-1]
                )
                at = done = at + 1
                self._split(node, node.end - count * size)
            yield node

    def prune(self, node: MirrorNode) -> None:
        while node.parent is not None and not node.value and not node.children:
            self._unindex(node)
            node = self.tree.remove(node)

    def _split(self, node: MirrorNode, position: int) -> MirrorNode:
        self._unindex(node)
        upper = self.tree.split(node, position)
        self._index(upper)
        self._index(node)
        return upper

    def _index(self, node: MirrorNode) -> None:
        for name in _outer_pages(node):
            self._by_page.setdefault(name, []).append(node)

    def _unindex(self, node: MirrorNode) -> None:
        for name in _outer_pages(node):
            self._by_page[name].remove(node)
            if not self._by_page[name]:
                del self._by_page[name]


def _outer_pages(node: MirrorNode) -> set[int]:
    return {node.pages[0], node.pages[-1]} if node.pages else set()
