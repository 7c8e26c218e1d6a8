"""Turns a cache's look-ups, stores and evictions into ledger events."""

from array import array
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import get_args

from cacheledger.core.events import Event, Eviction, EvictionCause, Hit, PrivateFields, Reuse, Store, Tier
from cacheledger.core.keys import Key, fingerprint
from cacheledger.engine.tracker.mirror import CacheMirror, MirrorNode, TierCopy
from cacheledger.engine.tracker.miss_causes import (
    DEFAULT_RULES,
    REMEMBERED_BLOCKS,
    LookupRules,
    MissExplainer,
)
from cacheledger.engine.tracker.radix_tree import CacheKey, IntArray
from cacheledger.engine.tracker.request import CachedTokens, TrackedRequest
from cacheledger.engine.tracker.segment_events import (
    Extent,
    hit_segments,
    join_reuses,
    merge_extents,
    reuse_events,
    segment_fingerprints,
)

TIERS: tuple[Tier, ...] = get_args(Tier)
STORAGE_ONLY_ELEMENTS = 2**22


class CacheTracker:
    """Tracks one replica's cache. Call it from one thread, in the order in which the engine acted.

    A page id is any 64-bit integer that the engine chooses. Page ids and cache keys never leave memory.
    """

    def __init__(
        self,
        emit: Callable[[Event], object],
        fingerprint_key: Key,
        page_size: int = 1,
        storage_only_elements: int = STORAGE_ONLY_ELEMENTS,
        remembered_blocks: int = REMEMBERED_BLOCKS,
        bigram_keys: bool = False,
    ) -> None:
        """A storage tier may never report evictions, so `storage_only_elements` caps what is kept of it."""
        self.page_size, self.bigram_keys = page_size, bigram_keys
        self._emit = emit
        self._secret = fingerprint_key
        self._storage_limit = storage_only_elements
        self.on_eviction: Callable[[Extent], object] = lambda _: None
        self.misses = MissExplainer(page_size, remembered_blocks, bigram_keys)
        self.forget()

    def admit(
        self,
        request: TrackedRequest,
        key: CacheKey,
        cached: CachedTokens | None,
        at: int,
        tokens: "IntArray | None" = None,
        rules: LookupRules = DEFAULT_RULES,
    ) -> None:
        """Emits reuses and exposures that sum to `cached`, which is None if the engine gave no count.

        Only a request's first admission counts, since a later chunk, a sample or a retracted request matches
        its own tokens. `tokens` is the prompt, if it differs from the key.
        """
        if request.admitted_at is not None or request.finished:
            return
        request.admitted_at, request.cached = at, cached
        content = key.elements if tokens is None else tokens
        request.fingerprints = segment_fingerprints(self._secret, request, key, content)
        if cached is None:
            return
        path, reached = self._mirror.match(key)
        held = key.token_at(next((node.start for node in path if not node.value), reached))
        request.misses = self.misses.explain(request, key, content, held, rules, at)
        if any(cached):
            reuses: list[Reuse] = []
            for extent in merge_extents(self._cached_extents(request, key, cached, path, reached)):
                writer = extent.copy.writer if extent.copy else None
                if (
                    writer
                    and writer.block_hashes
                    and request.block_hashes
                    and extent.end > writer.prompt_tokens
                ):
                    writer.block_hashes.continue_with(request.block_hashes, extent.end)
                reuses += reuse_events(request, extent, at)
            for event in join_reuses(reuses):
                self._emit(event)

    def store(
        self,
        request: TrackedRequest,
        key: CacheKey,
        start: int,
        pages: Sequence[int],
        at: int,
        tier: Tier = "device",
        duplicates: bool = False,
    ) -> None:
        """Records that the request stored these pages, from element `start` of its key, output included.

        Repeating a call changes nothing. If another writer holds the pages, their eviction was missed, and
        is recorded now. The prefix before `start` need not be known. `duplicates` are held beside the pages
        that look-ups find, and serve nobody until they are promoted.
        """
        if not pages:
            return
        if (
            start % self.page_size
            or start + len(pages) * self.page_size > len(key.elements) - self.bigram_keys
        ):
            raise ValueError("stored pages must start on a page and lie within the key")
        place = self._mirror.add_duplicates if duplicates else self._mirror.cover
        nodes = place(key, start, array("q", pages))
        if request.block_hashes:
            request.block_hashes.progress.stored_until = nodes[-1].token_range()[1]
        fresh = [node for node in nodes if tier not in node.value or node.value[tier].writer is not request]
        self._report_evictions(_extents_in_tiers(fresh, (tier,)), at, "pressure", None)
        for node in fresh:
            node.value[tier] = TierCopy(request, at)
        self._report_stores(_extents_in_tiers(fresh, (tier,)), at)

    def promote(self, duplicates: Sequence[int]) -> None:
        """Records that look-ups now find these pages. Their stores were recorded when they were made."""
        for node in self._mirror.find(duplicates, "device"):
            self._mirror.promote(node)

    def copy(self, pages: Sequence[int], tier: Tier, at: int) -> None:
        """Records that pages were copied into `tier` from another tier. They keep their writer."""
        added = []
        for node in self._mirror.find(pages, None):
            if node.value and tier not in node.value:
                source = node.value[min(node.value, key=TIERS.index)]
                node.value[tier] = TierCopy(source.writer, at)
                added += _extents_in_tiers([node], (tier,))
        self._report_stores(added, at)

    def evict(
        self,
        pages: Sequence[int],
        at: int,
        tier: Tier = "device",
        cause: EvictionCause = "pressure",
        displaced_by: str | None = None,
        any_order: bool = False,
    ) -> None:
        """Records that pages left a tier. Unknown pages are ignored.

        `any_order` is for an engine that may evict a page from between two that stay.
        """
        dropped = self._drop(self._mirror.find(pages, tier), (tier,), at, cause, displaced_by)
        if any_order and dropped < len(pages) * self.page_size:
            self._drop(self._mirror.search(pages, tier), (tier,), at, cause, displaced_by)

    def flush(
        self, at: int, tiers: Collection[Tier] = ("device", "host"), cause: EvictionCause = "flush"
    ) -> None:
        self._drop(self._mirror.tree.nodes(), tiers, at, cause, None)

    def forget(self) -> None:
        """Empties the mirror after lost messages. A hit on anything stored earlier then has no writer."""
        self._mirror = CacheMirror(self.page_size, self.bigram_keys)
        self._left_to_storage = 0
        self.misses.on_messages_lost()

    def finish(
        self,
        request: TrackedRequest,
        at: int,
        *,
        output_tokens: int = 0,
        output: "IntArray | None" = None,
        first_token_us: int | None = None,
        samples: int = 1,
        tool_calls: int = 0,
        aborted: bool = False,
        request_id: str | None = None,
        trace_id: str | None = None,
        header_ids: tuple[str, ...] = (),
    ) -> None:
        """Emits the request's hit, dated at its admission. If it was never admitted, it has no cached count.

        `output` is used to fingerprint the answer.
        """
        if request.finished:
            return
        labelled, cached = request.labelled, request.cached
        fingerprints = zip(request.fingerprints, labelled.segments, strict=False)
        private = PrivateFields(
            request_id,
            trace_id,
            labelled.identity.conversation,
            labelled.identity.turn,
            tuple(None if labels.public else digest for digest, labels in fingerprints),
            labelled.versions if any(labelled.versions) else (),
            fingerprint(self._secret, output.tobytes()) if output else None,
            records=labelled.records,
            salt=fingerprint(self._secret, f"salt {request.salt!a}".encode()) if request.salt else None,
            header_ids=header_ids,
        )
        hit = Hit(
            at if request.admitted_at is None else request.admitted_at,
            request.handle,
            request.model,
            labelled.caller,
            request.prompt_tokens,
            None if cached is None else sum(cached),
            cached_host=cached.host if cached else 0,
            cached_storage=cached.storage if cached else 0,
            output_tokens=output_tokens,
            first_token_us=first_token_us,
            samples=samples,
            tool_calls=tool_calls,
            status="aborted" if aborted else "finished",
            endpoint=request.endpoint,
            context=request.context,
            segments=hit_segments(request),
            reuse_key=request.reuse_key,
            private=private,
            misses=request.misses,
        )
        request.finished, request.fingerprints, request.misses = True, (), ()
        if request.block_hashes:
            request.block_hashes.progress.finished = True
        self._emit(hit)

    def nodes(self) -> list[MirrorNode]:
        """Returns all of the mirror's nodes, parents before children."""
        return self._mirror.tree.nodes()

    def key_of(self, node: MirrorNode) -> CacheKey:
        return self._mirror.key_of(node)

    def device_pages(self, leaf: MirrorNode, start: int) -> IntArray:
        return self._mirror.device_pages(leaf, start)

    def elements_held(self) -> int:
        """The size of the mirror. It walks the whole tree."""
        return sum(len(node.elements) for node in self._mirror.tree.nodes())

    def _cached_extents(
        self,
        request: TrackedRequest,
        key: CacheKey,
        cached: CachedTokens,
        path: list[MirrorNode],
        reached: int,
    ) -> Iterator[Extent]:
        """Finds the copy behind each cached token. It is in the tier of the hit, or a slower one."""
        stops = [min(key.token_at(min(node.end, reached)), request.prompt_tokens) for node in path]
        position = step = 0
        for rank, count in enumerate(cached):
            tier_end = position + count
            while position < tier_end:
                while step < len(path) and stops[step] <= position:
                    step += 1
                copies, stop = (path[step].value, stops[step]) if step < len(path) else ({}, tier_end)
                copy = next((copies[tier] for tier in TIERS[rank:] if tier in copies), None)
                yield Extent(position, min(stop, tier_end), TIERS[rank], copy)
                position = min(stop, tier_end)

    def _drop(
        self,
        nodes: Iterable[MirrorNode],
        tiers: Collection[Tier],
        at: int,
        cause: EvictionCause,
        by: str | None,
    ) -> int:
        """Returns the number of tokens dropped."""
        gone = []
        for node in nodes:
            held = _extents_in_tiers([node], tiers)
            for extent in held:
                del node.value[extent.tier]
            if held and node.value.keys() == {"storage"}:
                self._left_to_storage += len(node.elements)
            self._mirror.prune(node)
            gone += held
        self._report_evictions(gone, at, cause, by)
        if self._left_to_storage > self._storage_limit // 2:
            self._trim_storage()
        return sum(each.end - each.start for each in gone)

    def _trim_storage(self) -> None:
        """Trims storage-only nodes to half the limit, oldest first, so that this walk is seldom needed."""
        nodes = [node for node in self._mirror.tree.nodes() if node.value.keys() == {"storage"}]
        kept = self._left_to_storage = 0
        for node in sorted(nodes, key=lambda each: -each.value["storage"].written_at):
            kept += len(node.elements)
            if kept > self._storage_limit // 2:
                node.value.clear()
                self._mirror.prune(node)

    def _report_stores(self, extents: list[Extent], at: int) -> None:
        for start, end, tier, copy in merge_extents(extents):
            assert copy is not None
            for part in copy.writer.segment_slices(start, end):
                self._emit(Store(at, copy.writer.handle, *part, tier, copy.writer.labelled.caller.entity))

    def _report_evictions(self, extents: list[Extent], at: int, cause: EvictionCause, by: str | None) -> None:
        extents.sort(key=lambda each: (each.copy and each.copy.writer.handle, each.tier, each.start))
        for extent in merge_extents(extents):
            self.on_eviction(extent)
            start, end, tier, copy = extent
            assert copy is not None
            self.misses.on_evicted(copy.writer, start, end, cause, at)
            for part in copy.writer.segment_slices(start, end):
                self._emit(Eviction(at, copy.writer.handle, *part, cause, copy.written_at, tier, by))


def _extents_in_tiers(nodes: Iterable[MirrorNode], tiers: Collection[Tier]) -> list[Extent]:
    return [
        Extent(*node.token_range(), tier, node.value[tier])
        for node in nodes
        for tier in tiers
        if tier in node.value
    ]
