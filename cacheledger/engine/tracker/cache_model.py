"""Simulates SGLang's prefix cache, one request at a time, and reports what it does to a tracker."""

from array import array
from bisect import bisect_right
from collections import OrderedDict

from cacheledger.core.enforcement.ruling import Ruling, apply_forks
from cacheledger.engine.tracker.cache_tracker import CacheTracker
from cacheledger.engine.tracker.miss_causes import LookupRules
from cacheledger.engine.tracker.radix_tree import CacheKey, IntArray, RadixNode, RadixTree
from cacheledger.engine.tracker.request import CachedTokens, TrackedRequest


class CacheModel:
    """Evicts whole leaves, least recently used first. A match or an insert that ends inside a node splits it.

    A parent is always touched after its children, so the oldest node is a leaf.
    """

    def __init__(
        self,
        tracker: CacheTracker,
        capacity_tokens: int | None = None,
        *,
        last_token_rule: bool = True,
        stores_output: bool = True,
    ) -> None:
        """With `last_token_rule`, a full repeat recomputes its last token. The tracker sets the page size."""
        self.resident_tokens = 0
        self._tracker = tracker
        self._capacity = capacity_tokens
        self._last_token_rule = last_token_rule
        self._stores_output = stores_output
        self._tree: RadixTree[None] = RadixTree(tracker.page_size, None, lambda value: value)
        self._oldest_first: OrderedDict[RadixNode[None], None] = OrderedDict()
        self._next_page = 0

    def serve(
        self,
        request: TrackedRequest,
        key: CacheKey,
        at: int,
        output: "IntArray | None" = None,
        tokens: "IntArray | None" = None,
        ruling: Ruling | None = None,
    ) -> int:
        """Admits the request, stores what it computes and returns its cached tokens. The caller finishes it.

        `output` is stored only under a key of tokens, and without its last token, which has no KV state. A
        request larger than the cache stores as much as fits. With a ruling, the key is forked.
        """
        keys = [key]
        if output and len(output) > 1 and self._stores_output and key.offsets is None:
            keys.append(key._replace(elements=key.elements + output[:-1]))
        limit, rules = None, LookupRules(self._last_token_rule)
        if ruling:
            rules = rules._replace(forks=ruling.forks, restrictions=ruling.restrictions)
            # A block that straddles a boundary forks with the narrower side.
            forks = list(zip(map(key.element_at, ruling.positions), ruling.salts, strict=True))
            keys = [each._replace(elements=apply_forks(each.elements, forks)) for each in keys]
            limit = None if ruling.store_limit is None else key.element_at(ruling.store_limit)
        held = self._touch(keys[0], max(len(key.elements) - self._last_token_rule, 0))
        cached = key.token_at(held.end)
        content = key.elements if tokens is None else tokens
        self._tracker.admit(request, keys[0], CachedTokens(cached), at, content, rules)
        for each in keys:
            held = self._compute(request, each, held, at, limit)
        return cached

    def flush(self, at: int) -> None:
        self._tree.root.children.clear()
        self._oldest_first.clear()
        self.resident_tokens = 0
        self._tracker.flush(at)

    def _compute(
        self, request: TrackedRequest, key: CacheKey, held: RadixNode[None], at: int, limit: int | None
    ) -> RadixNode[None]:
        """Makes room for all of the key past `held`, then stores the whole pages that the tree lacks."""
        size, end = self._tree.page_size, len(key.elements)
        if self._capacity is not None:
            fits = self._capacity if key.offsets is None else bisect_right(key.offsets, self._capacity) - 1
            end = min(end, fits // size * size)
            allocated = -(-end // size) * size if key.offsets is None else key.offsets[end]
            self._evict_down_to(self._capacity - (allocated - key.token_at(held.end)), held, request, at)
        end = (end if limit is None else min(end, limit)) // size * size
        parent = self._touch(key, end)
        if parent.end >= end:
            return parent
        leaf = self._tree.grow(parent, key, end, None)
        first_page, self._next_page = self._next_page, self._next_page + (end - leaf.start) // size
        leaf.pages = array("q", range(first_page, self._next_page))
        self.resident_tokens += _tokens(leaf)
        self._refresh(leaf)
        self._tracker.store(request, key, leaf.start, leaf.pages, at)
        return leaf

    def _touch(self, key: CacheKey, limit: int) -> RadixNode[None]:
        """The node at which the match ends. The unmatched half of a split node counts as used too."""
        path, reached = self._tree.match(key, limit)
        if not path:
            return self._tree.root
        last = self._tree.split(path[-1], reached) if reached < path[-1].end else path[-1]
        self._refresh(path[-1])
        return last

    def _refresh(self, node: RadixNode[None]) -> None:
        while node.parent is not None:
            self._oldest_first[node] = None
            self._oldest_first.move_to_end(node)
            node = node.parent

    def _evict_down_to(self, tokens: int, held: RadixNode[None], request: TrackedRequest, at: int) -> None:
        pages = array("q")
        while self.resident_tokens > tokens and self._oldest_first:
            leaf = next(iter(self._oldest_first))
            if leaf is held:
                break
            del self._oldest_first[leaf]
            self._tree.remove(leaf)
            self.resident_tokens -= _tokens(leaf)
            pages += leaf.pages
        if pages:
            self._tracker.evict(pages, at, displaced_by=request.labelled.caller.entity)


def _tokens(node: RadixNode[None]) -> int:
    start, end = node.token_range()
    return end - start
