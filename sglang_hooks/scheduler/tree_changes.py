"""Follows a device-only cache by watching its tree's inserts, evictions and resets, at a cost per node.

KV events hash every page, which at page size 1 costs ten times the tree's own work. Slot indices would name
pages too, but reading them waits for the GPU. So pages are numbered here, in the order they are inserted.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from cacheledger.engine.faults import log
from cacheledger.engine.hooks import Hook
from cacheledger.engine.messages import PageRanges
from sglang_hooks.scheduler.cache_changes import CacheChange


class TreeWatcher:
    """Takes the size of each change from the tree's own count of its tokens.

    An insert adds at most one run of pages, and its last node holds the run's numbers. Look-ups split nodes
    unseen, but the lower half keeps its id and is evicted first. It then hands the rest to its parent.
    """

    def __init__(self, cache: Any, on_fault: Callable[[], object]) -> None:
        """`on_fault` is called whenever a change may have been missed."""
        tree = self._tree = cache.tree_core
        self._page_size, self._on_fault = cache.page_size, on_fault
        self._changes: list[CacheChange] = []
        self._pages_by_node: dict[int, range] = {}
        self._next_page = 0
        self._parent_of_leaf = 0
        self._tokens = 0
        self._growth()
        hook = partial(Hook, on_fault=on_fault)
        insert = hook("the cache's insert", before=self._check_count, result=self._after_insert)
        evict = hook("the tree's eviction", before=self._before_eviction, after=self._after_eviction)
        cache.insert = partial(insert, cache.insert)
        tree.evict_device_leaf = partial(evict, tree.evict_device_leaf)
        tree.reset = partial(hook("the tree's reset", after=self._after_reset), tree.reset)

    def take(self, inserted_until: int | None = None) -> list[CacheChange]:
        self._check_count()
        changes, self._changes = self._changes, []
        return changes

    def _after_insert(self, result: Any, *_: Any, **__: Any) -> None:
        if tokens := self._growth():
            first, self._next_page = self._next_page, self._next_page + tokens // self._page_size
            self._pages_by_node[result.last_device_node] = range(first, self._next_page)
            pages = PageRanges([(first, self._next_page)])
            self._changes.append(CacheChange("stored", pages, end=result.prefix_len + tokens))

    def _before_eviction(self, node_id: int, *_: Any, **__: Any) -> None:
        self._check_count()
        self._parent_of_leaf = self._tree.get_parent_node_id(node_id)

    def _after_eviction(self, node_id: int, *_: Any, **__: Any) -> None:
        count = -self._growth() // self._page_size
        if not count or (pages := self._pages_by_node.pop(node_id, None)) is None:
            return  # Nothing was freed, or the node is older than this watcher.
        if count > len(pages):
            raise RuntimeError("evicting one leaf freed more than that leaf held")
        if rest := pages[:-count]:
            self._pages_by_node[self._parent_of_leaf] = rest
        freed = (pages.stop - count, pages.stop)
        match self._changes[-1:]:
            case [CacheChange("removed", PageRanges(ranges))]:
                ranges.append(freed)
            case _:
                self._changes.append(CacheChange("removed", PageRanges([freed])))

    def _after_reset(self) -> None:
        self._growth()
        self._pages_by_node.clear()
        self._changes.append(CacheChange("cleared", []))

    def _check_count(self, *_: Any, **__: Any) -> None:
        """State that came or went by a way that is not watched must show as a coverage gap."""
        if self._growth():
            self._pages_by_node.clear()
            log.error("cacheledger: the cache changed size outside any insert, eviction or flush")
            self._on_fault()

    def _growth(self) -> int:
        """The tokens that the tree has gained since the last call. Negative if it has lost some."""
        before, self._tokens = (
            self._tokens,
            self._tree.full_evictable_size() + self._tree.full_protected_size(),
        )
        return int(self._tokens - before)
