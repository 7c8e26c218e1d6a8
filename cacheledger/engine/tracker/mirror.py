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
"""Positions with one history. A run with no copy only leads to its children."""


class CacheMirror:
    """Its size follows the cache's: a run goes when no tier holds it or anything below it.

    Only each run's first and last page are indexed, since a page is often one token. That finds all
    that an engine reports: it evicts from the leaves up and copies from the root down.
    """

    def __init__(self, page_size: int) -> None:
        self.tree: RadixTree[dict[Tier, TierCopy]] = RadixTree(page_size, {}, dict.copy)
        self._by_page: dict[int, list[MirrorNode]] = {}

    def cover(self, key: CacheKey, start: int, pages: IntArray) -> list[MirrorNode]:
        """The runs that are exactly these pages of the key, made where they are missing."""
        size = self.tree.page_size
        end = start + len(pages) * size
        path, reached = self.tree.match(key, end)
        if path and reached < path[-1].end:
            path[-1] = self._split(path[-1], reached)
        if reached < end:
            path.append(self.tree.grow(path[-1] if path else self.tree.root, key, end, {}))
        runs = [run for run in path if run.end > start]
        if runs[0].start < start:
            self._split(runs[0], start)
        for run in runs:
            self._unindex(run)
            run.pages = pages[(run.start - start) // size : (run.end - start) // size]
            self._index(run)
        return runs

    def find(self, pages: Sequence[int], tier: Tier | None) -> Iterator[MirrorNode]:
        """The runs that are exactly the known ones of these pages, and are in `tier` if one is given."""
        names, size = array("q", pages), self.tree.page_size
        at = done = 0
        while at < len(names):
            name = names[at]
            known = self._by_page.get(name)
            holders = known and [run for run in known if tier is None or tier in run.value]
            if not holders:
                at += 1
                continue
            run = min(holders, key=lambda each: bool(each.children))
            if run.pages[0] == name:
                count = common_prefix_length(run.pages, names[at : at + len(run.pages)])
                at = done = at + count
                if count < len(run.pages):
                    run = self._split(run, run.start + count * size)
            else:
                count = common_prefix_length(
                    run.pages[::-1], names[max(done, at + 1 - len(run.pages)) : at + 1][::-1]
                )
                at = done = at + 1
                self._split(run, run.end - count * size)
            yield run

    def prune(self, run: MirrorNode) -> None:
        while run.parent is not None and not run.value and not run.children:
            self._unindex(run)
            run = self.tree.remove(run)

    def _split(self, run: MirrorNode, position: int) -> MirrorNode:
        self._unindex(run)
        upper = self.tree.split(run, position)
        self._index(upper)
        self._index(run)
        return upper

    def _index(self, run: MirrorNode) -> None:
        for name in _outer_pages(run):
            self._by_page.setdefault(name, []).append(run)

    def _unindex(self, run: MirrorNode) -> None:
        for name in _outer_pages(run):
            self._by_page[name].remove(run)
            if not self._by_page[name]:
                del self._by_page[name]


def _outer_pages(run: MirrorNode) -> set[int]:
    return {run.pages[0], run.pages[-1]} if run.pages else set()
