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
"""A run of positions with the same copies. A node with no copy exists only to link its children."""


class CacheMirror:
    """A copy of the engine's tree. A node is removed once no tier holds it or any of its descendants.

    Only each node's first and last page are indexed, since a page is often one token. That is enough,
    because an engine evicts from the leaves up and copies from the root down.
    """

    def __init__(self, page_size: int, bigram_keys: bool = False) -> None:
        """With `bigram_keys`, the engine finds a token's state by that token and the next, as under EAGLE."""
        self._bigram_keys = bigram_keys
        self.tree: RadixTree[dict[Tier, TierCopy]] = RadixTree(page_size, {}, dict.copy)
        self._by_page: dict[int, list[MirrorNode]] = {}

    def match(self, key: CacheKey) -> tuple[list[MirrorNode], int]:
        """Returns the nodes along the key, and the matched length."""
        return self.tree.match(self._tree_key(key), len(key.elements))

    def key_of(self, node: MirrorNode) -> CacheKey:
        """Returns the engine's key for the state from the root to the end of the node."""
        key = self.tree.key_of(node)
        if not self._bigram_keys:
            return key
        assert isinstance(key.namespace, tuple)
        namespace, first = key.namespace
        return CacheKey(array("q", first) + key.elements, namespace)

    def cover(self, key: CacheKey, start: int, pages: IntArray) -> list[MirrorNode]:
        """Returns the nodes that cover exactly these pages of the key, split or added as needed."""
        size = self.tree.page_size
        nodes = self._nodes_between(self._tree_key(key), start, start + len(pages) * size)
        for node in nodes:
            self._set_pages(node, pages[(node.start - start) // size : (node.end - start) // size])
        return nodes

    def add_duplicates(self, key: CacheKey, start: int, pages: IntArray) -> list[MirrorNode]:
        """Adds a leaf for each page, beside the page that it duplicates. No key matches such a leaf."""
        key, size = self._tree_key(key), self.tree.page_size
        leaves: list[MirrorNode] = []
        for node in self._nodes_between(key, start, start + len(pages) * size):
            for page_id in pages[(node.start - start) // size : (node.end - start) // size]:
                leaves.append(self.tree.add_twin(self._first_page(node), (key.namespace, page_id), {}))
                self._set_pages(leaves[-1], array("q", [page_id]))
        self.prune(node)
        return leaves

    def promote(self, duplicate: MirrorNode) -> None:
        """Moves a duplicate's copy to where look-ups find it."""
        self._unindex(duplicate)
        found = self._first_page(self.tree.merge_twin(duplicate, {}))
        found.value = duplicate.value
        self._set_pages(found, duplicate.pages)

    def device_pages(self, leaf: MirrorNode, start: int) -> IntArray:
        """The device's pages on the way to a leaf, from the first whose state depends on element `start`."""
        start, size = max(start - self._bigram_keys, 0), self.tree.page_size
        node, runs = leaf, []
        while node.parent is not None and node.end > start:
            if "device" in node.value:
                runs.append(node.pages[max(start - node.start, 0) // size :].tobytes())
            node = node.parent
        return array("q", b"".join(reversed(runs)))

    def find(self, pages: Sequence[int], tier: Tier | None) -> Iterator[MirrorNode]:
        """Yields the nodes that cover exactly the known pages among these, within `tier` if one is given."""
        page_ids, size = array("q", pages), self.tree.page_size
        at = done = 0
        while at < len(page_ids):
            page_id = page_ids[at]
            known = self._by_page.get(page_id)
            holders = known and [node for node in known if tier is None or tier in node.value]
            if not holders:
                at += 1
                continue
            node = min(holders, key=lambda each: bool(each.children))
            if node.pages[0] == page_id:
                count = common_prefix_length(node.pages, page_ids[at : at + len(node.pages)])
                at = done = at + count
                if count < len(node.pages):
                    node = self._split(node, node.start + count * size)
            else:
                backwards = node.pages[::-1]  # The engine lists a node's last pages in either order.
                rising = common_prefix_length(
                    backwards, page_ids[max(done, at + 1 - len(backwards)) : at + 1][::-1]
                )
                falling = common_prefix_length(backwards, page_ids[at : at + len(backwards)])
                at = done = at + (falling if falling > rising else 1)
                if (count := max(rising, falling)) < len(backwards):
                    self._split(node, node.end - count * size)
            yield node

    def search(self, pages: Sequence[int], tier: Tier) -> Iterator[MirrorNode]:
        """Like `find`, for pages anywhere inside a node. It walks the whole tree."""
        wanted, size = set(pages), self.tree.page_size
        for node in self.tree.nodes():
            for page_id in [each for each in node.pages if each in wanted] if tier in node.value else ():
                if before := node.pages.index(page_id):
                    self._split(node, node.start + before * size)
                yield self._first_page(node)

    def prune(self, node: MirrorNode) -> None:
        while node.parent is not None and not node.value and not node.children:
            self._unindex(node)
            node = self.tree.remove(node)

    def _tree_key(self, key: CacheKey) -> CacheKey:
        """A bigram's first token is the last of the bigram before it, so only the second is kept."""
        if not self._bigram_keys:
            return key
        return CacheKey(key.elements[1:], (key.namespace, key.elements[:1].tobytes()))

    def _nodes_between(self, key: CacheKey, start: int, end: int) -> list[MirrorNode]:
        path, reached = self.tree.match(key, end)
        if path and reached < path[-1].end:
            path[-1] = self._split(path[-1], reached)
        if reached < end:
            path.append(self.tree.grow(path[-1] if path else self.tree.root, key, end, {}))
        nodes = [node for node in path if node.end > start]
        if nodes[0].start < start:
            self._split(nodes[0], start)
        return nodes

    def _first_page(self, node: MirrorNode) -> MirrorNode:
        """Returns a node of that page alone. If it had to be split off, `node` keeps the rest."""
        size = self.tree.page_size
        return self._split(node, node.start + size) if len(node.elements) > size else node

    def _set_pages(self, node: MirrorNode, pages: IntArray) -> None:
        self._unindex(node)
        node.pages = pages
        self._index(node)

    def _split(self, node: MirrorNode, position: int) -> MirrorNode:
        self._unindex(node)
        upper = self.tree.split(node, position)
        self._index(upper)
        self._index(node)
        return upper

    def _index(self, node: MirrorNode) -> None:
        for page_id in _outer_pages(node):
            self._by_page.setdefault(page_id, []).append(node)

    def _unindex(self, node: MirrorNode) -> None:
        for page_id in _outer_pages(node):
            self._by_page[page_id].remove(node)
            if not self._by_page[page_id]:
                del self._by_page[page_id]


def _outer_pages(node: MirrorNode) -> set[int]:
    return {node.pages[0], node.pages[-1]} if node.pages else set()
