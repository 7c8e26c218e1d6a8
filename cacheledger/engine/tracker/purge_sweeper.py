"""Which cached state must go, because a purge covers it or its time has passed, and how far that has come.

It only names prefixes to evict. Nothing counts as evicted until the engine has said so.
"""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from cacheledger.core.controls import Purge
from cacheledger.core.enforcement.targets import first_covered
from cacheledger.core.events import CacheContract, Event, PurgeProgress, Tier
from cacheledger.core.times import END_OF_TIME_MS
from cacheledger.engine.tracker.cache_tracker import CacheTracker
from cacheledger.engine.tracker.mirror import MirrorNode
from cacheledger.engine.tracker.radix_tree import CacheKey
from cacheledger.engine.tracker.request import TrackedRequest
from cacheledger.engine.tracker.segment_events import Extent

SWEEP_EVERY_MS = 500


class EvictionCandidate(NamedTuple):
    """The key of a leaf, whose state from element `start` on must go."""

    key: CacheKey
    start: int
    cause: Literal["purge", "expiry"]
    writer: TrackedRequest


@dataclass(slots=True)
class _PurgeProgress:
    purge: Purge
    version: int
    """Requests decided under this version of the controls, or a later one, cache afresh."""
    since: int
    flush_pending: bool
    open: bool = True
    evicted: Counter[Tier] = field(default_factory=Counter)
    reported: tuple[object, ...] | None = None


_PurgeIndex = dict[str | None, list[_PurgeProgress]]


def _index_purges(purges: Iterable[_PurgeProgress]) -> _PurgeIndex:
    """By the pseudonyms that they name, so that a request is tested against none that names others."""
    index: _PurgeIndex = {}
    for progress in purges:
        target = progress.purge.target
        names = () if progress.purge.flush else target.documents or target.people or target.conversations
        for name in names or (None,):
            index.setdefault(name, []).append(progress)
    return index


class PurgeSweeper:
    """A sweep walks the whole mirror, so one runs only while a purge is open or something has expired."""

    def __init__(
        self, tracker: CacheTracker, emit: Callable[[Event], object], engine: str, contract: CacheContract
    ) -> None:
        self._tracker, self._emit, self._engine, self._contract = tracker, emit, engine, contract
        self._purges: dict[int, _PurgeProgress] = {}
        self._index: _PurgeIndex = {}
        self._flushes: list[_PurgeProgress] = []
        self._queue: deque[tuple[MirrorNode, int, Literal["purge", "expiry"]]] = deque()
        self._next_expiry = END_OF_TIME_MS
        self._swept_at = -SWEEP_EVERY_MS
        self._messages_lost = False
        self._used = False
        tracker.on_eviction = self._count_eviction

    def adopt(self, version: int, purges: Sequence[Purge], live: Iterable[TrackedRequest], at: int) -> None:
        """These are now all the purges in force. `live` are the requests that may yet store."""
        known, self._purges = self._purges, {}
        fresh = []
        for purge in purges:
            if purge.id not in known:
                # A cache that has served nobody since the engine started needs no flush.
                needs_flush = (
                    purge.flush and self._names_this_engine(purge) and (self._used or self._messages_lost)
                )
                fresh.append(_PurgeProgress(purge, version, at, needs_flush))
            self._purges[purge.id] = known.get(purge.id) or fresh[-1]
        self._index = _index_purges(self._purges.values())
        self._flushes = [progress for progress in self._purges.values() if progress.flush_pending]
        if index := _index_purges(fresh):
            writers = {copy.writer for node in self._tracker.nodes() for copy in node.value.values()}
            for request in writers.union(live):
                self._mark_covered(request, index)
            self._queue.clear()
            self._swept_at = at - SWEEP_EVERY_MS

    def on_request_seen(self, request: TrackedRequest) -> None:
        """A request has reached the cache. If it was decided before a purge, that purge is open again."""
        self._used |= bool(request.lengths)
        self._mark_covered(request, self._index)

    def on_stored(self, request: TrackedRequest) -> None:
        self._next_expiry = min((self._next_expiry, *filter(None, request.expires_at)))

    def on_messages_lost(self) -> None:
        self._messages_lost = True
        self._queue.clear()

    def on_flushed(self) -> None:
        self._messages_lost = False
        while self._flushes:
            self._flushes.pop().flush_pending = False

    @property
    def flush_pending(self) -> bool:
        return bool(self._flushes)

    def due(self, now: int) -> bool:
        if self._queue or 0 <= now - self._swept_at < SWEEP_EVERY_MS:
            return False
        return now >= self._next_expiry or any(progress.open for progress in self._purges.values())

    def sweep(self, now: int, live: Iterable[TrackedRequest], acknowledged: int) -> None:
        """Finds what must go, and reports each purge whose state has changed.

        Requests may still be decided under the `acknowledged` version, so later purges are not reported.
        """
        self._swept_at = now
        remaining, held = self._walk(now)
        in_flight = Counter(purge for request in live for purge in request.purged_from)
        # A storage tier outlives the engine and is shared, so it may hold what was never seen.
        unobserved = self._messages_lost or "storage" in self._contract.tiers
        for number, progress in self._purges.items():
            if not progress.open or progress.version > acknowledged:
                continue
            left = dict(held if progress.flush_pending else remaining.get(number, Counter()))
            unseen = unobserved and self._names_this_engine(progress.purge)
            state = (dict(progress.evicted), left, in_flight[number], unseen)
            if state != progress.reported:
                progress.reported = state
                self._emit(PurgeProgress(now, number, *state))
            progress.open = bool(left or in_flight[number] or unseen or progress.flush_pending)

    def take(self, max_elements: int) -> list[EvictionCandidate]:
        """The next leaves that the last sweep found. What is still there afterwards, the next finds again."""
        taken = []
        while self._queue and max_elements > 0:
            node, start, cause = self._queue.popleft()
            if copy := node.value.get("device"):
                taken.append(EvictionCandidate(self._tracker.key_of(node), start, cause, copy.writer))
                max_elements -= max(node.end, 1024)  # a short key still costs a look-up and an eviction
        return taken

    def _walk(self, now: int) -> tuple[dict[int, Counter[Tier]], Counter[Tier]]:
        """Tokens by tier: of each purge, and in all. A node inherits the fate of the prefix before it."""
        remaining: dict[int, Counter[Tier]] = {}
        held: Counter[Tier] = Counter()
        inherited: dict[MirrorNode | None, tuple[dict[int, int], int | None]] = {}
        self._next_expiry = END_OF_TIME_MS
        for node in self._tracker.nodes():
            purged, expired = inherited.get(node.parent, ({}, None))
            for tier, (writer, _) in node.value.items():
                held[tier] += len(node.elements)
                if own := {
                    number: max(start, node.start)
                    for number, start in writer.purged_from.items()
                    if start < node.end and number in self._purges
                }:
                    purged = own | purged
                if expired is None and tier == "device":
                    expired = self._expired_from(writer, node, now)
            if not purged and expired is None:
                continue
            inherited[node] = purged, expired
            for number, start in purged.items():
                for tier, (writer, _) in node.value.items():
                    writer.purged_from[number] = min(start, writer.purged_from.get(number, start))
                    remaining.setdefault(number, Counter())[tier] += node.end - max(start, node.start)
            if "device" in node.value and not any("device" in each.value for each in node.children.values()):
                if purged:
                    self._queue.append((node, min(purged.values()), "purge"))
                elif expired is not None:
                    self._queue.append((node, expired, "expiry"))
        return remaining, held

    def _expired_from(self, writer: TrackedRequest, node: MirrorNode, now: int) -> int | None:
        for start, expires_at in zip(writer.starts, writer.expires_at, strict=False):
            if start >= node.end:
                break
            if expires_at is not None:
                self._next_expiry = min(self._next_expiry, expires_at)
                if expires_at <= now:
                    return max(start, node.start)
        return None

    def _mark_covered(self, request: TrackedRequest, index: _PurgeIndex) -> None:
        if not index:
            return
        labelled = request.labelled
        names = {None, labelled.identity.conversation}
        for labels in (*labelled.segments, labelled.output):
            names.update((labels.document, labels.person, *labels.subjects))
        for progress in (each for name in names for each in index.get(name, ())):
            if request.controls_version is not None:
                earlier = request.controls_version < progress.version
            else:
                earlier = bool(request.lengths) and (request.admitted_at or 0) <= progress.since
            if earlier and (start := self._covered_from(request, progress.purge)) is not None:
                request.purged_from[progress.purge.id] = start
                progress.open = True

    def _covered_from(self, request: TrackedRequest, purge: Purge) -> int | None:
        if (segment := first_covered(purge, request.labelled, self._engine, request.model)) is None:
            return None
        start = request.starts[segment]
        return start if request.store_until is None or start < request.store_until else None

    def _names_this_engine(self, purge: Purge) -> bool:
        target = purge.target
        return target.engine in (None, self._engine) and target.model in (None, self._contract.model)

    def _count_eviction(self, extent: Extent) -> None:
        assert extent.copy is not None
        starts = extent.copy.writer.purged_from | {each.purge.id: 0 for each in self._flushes}
        for number, start in starts.items():
            if start < extent.end and (progress := self._purges.get(number)):
                progress.evicted[extent.tier] += extent.end - max(start, extent.start)
