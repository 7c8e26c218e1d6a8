"""Finds cached state that a purge covers or that has expired, and reports each purge's progress.

The sweeper only lists prefixes to evict. Nothing counts as evicted until the engine reports it.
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
from cacheledger.engine.tracker.radix_tree import CacheKey, IntArray
from cacheledger.engine.tracker.request import TrackedRequest
from cacheledger.engine.tracker.segment_events import Extent

SWEEP_EVERY_MS = 500


class EvictionCandidate(NamedTuple):
    """The key of a leaf, whose state is to be evicted from element `start` on."""

    key: CacheKey
    start: int
    cause: Literal["purge", "expiry"]
    writer: TrackedRequest
    pages: IntArray


@dataclass(slots=True)
class _TrackedPurge:
    purge: Purge
    version: int
    """The purge does not cover requests decided under this version of the controls, or a later one."""
    since: int
    flush_pending: bool
    may_be_copied: bool
    """The engine makes untracked copies, and had served someone when the purge arrived."""
    open: bool = True
    evicted: Counter[Tier] = field(default_factory=Counter)
    reported: tuple[object, ...] | None = None


_PurgeIndex = dict[str | None, list[_TrackedPurge]]


def _index_purges(purges: Iterable[_TrackedPurge]) -> _PurgeIndex:
    """Indexes purges by the pseudonyms that they target, so that a request is tested against few."""
    index: _PurgeIndex = {}
    for tracked in purges:
        target = tracked.purge.target
        names = () if tracked.purge.flush else target.documents or target.people or target.conversations
        for name in names or (None,):
            index.setdefault(name, []).append(tracked)
    return index


class PurgeSweeper:
    """A sweep walks the whole mirror, so one runs only while a purge is open or something has expired."""

    def __init__(
        self,
        tracker: CacheTracker,
        emit: Callable[[Event], object],
        engine: str,
        contract: CacheContract,
        untracked_copies: bool = False,
    ) -> None:
        self._untracked_copies = untracked_copies
        self._tracker, self._emit, self._engine, self._contract = tracker, emit, engine, contract
        self._purges: dict[int, _TrackedPurge] = {}
        self._index: _PurgeIndex = {}
        self._flushes: list[_TrackedPurge] = []
        self._queue: deque[tuple[MirrorNode, int, Literal["purge", "expiry"]]] = deque()
        self._next_expiry = END_OF_TIME_MS
        self._swept_at = -SWEEP_EVERY_MS
        self._messages_lost = False
        self._used = self._has_copied = False
        tracker.on_eviction = self._count_eviction

    def adopt(self, version: int, purges: Sequence[Purge], live: Iterable[TrackedRequest], at: int) -> None:
        """Replaces the active purges. `live` holds the requests that may still store something."""
        known, self._purges = self._purges, {}
        added = []
        for purge in purges:
            if purge.id not in known:
                # A cache that has served nobody since the engine started needs no flush.
                needs_flush = (
                    purge.flush and self._names_this_engine(purge) and (self._used or self._messages_lost)
                )
                added.append(_TrackedPurge(purge, version, at, needs_flush, self._has_copied))
            self._purges[purge.id] = known.get(purge.id) or added[-1]
        self._index = _index_purges(self._purges.values())
        self._flushes = [tracked for tracked in self._purges.values() if tracked.flush_pending]
        if index := _index_purges(added):
            writers = {copy.writer for node in self._tracker.nodes() for copy in node.value.values()}
            for request in writers.union(live):
                self._mark_covered(request, index)
            self._queue.clear()
            self._swept_at = at - SWEEP_EVERY_MS

    def on_request_seen(self, request: TrackedRequest) -> None:
        """Reopens any purge that covers this request and arrived after the request was decided."""
        self._used |= bool(request.lengths)
        self._has_copied = self._untracked_copies
        self._mark_covered(request, self._index)

    def on_stored(self, request: TrackedRequest) -> None:
        self._next_expiry = min((self._next_expiry, *filter(None, request.expires_at)))

    def on_messages_lost(self) -> None:
        self._messages_lost = True
        self._has_copied = self._untracked_copies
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
        return now >= self._next_expiry or any(tracked.open for tracked in self._purges.values())

    def sweep(self, now: int, live: Iterable[TrackedRequest], acknowledged: int) -> None:
        """Queues what must be evicted, and reports each purge whose state has changed.

        Purges newer than `acknowledged` are not reported, since some workers do not have them yet.
        """
        self._swept_at = now
        remaining, held = self._walk(now)
        in_flight = Counter(purge for request in live for purge in request.purged_from)
        # A storage tier outlives the engine and is shared, so it may hold what was never seen.
        unobserved = self._messages_lost or "storage" in self._contract.tiers
        for number, tracked in self._purges.items():
            if not tracked.open or tracked.version > acknowledged:
                continue
            left = dict(held if tracked.flush_pending else remaining.get(number, Counter()))
            unseen = (unobserved or tracked.may_be_copied) and self._names_this_engine(tracked.purge)
            state = (dict(tracked.evicted), left, in_flight[number], unseen)
            if state != tracked.reported:
                tracked.reported = state
                self._emit(PurgeProgress(now, number, *state))
            tracked.open = bool(left or in_flight[number] or unseen or tracked.flush_pending)

    def take(self, max_elements: int) -> list[EvictionCandidate]:
        """Returns the next leaves that the last sweep queued. The next sweep finds any that survive."""
        taken = []
        while self._queue and max_elements > 0:
            node, start, cause = self._queue.popleft()
            if copy := node.value.get("device"):
                key, pages = self._tracker.key_of(node), self._tracker.device_pages(node, start)
                taken.append(EvictionCandidate(key, start, cause, copy.writer, pages))
                max_elements -= max(node.end, 1024)  # A short key still costs a look-up and an eviction.
        return taken

    def _walk(self, now: int) -> tuple[dict[int, Counter[Tier]], Counter[Tier]]:
        """Counts tokens by tier, for each purge and in total. Purges and expiry extend to descendants."""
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
        for tracked in (each for name in names for each in index.get(name, ())):
            if request.controls_version is not None:
                earlier = request.controls_version < tracked.version
            else:
                earlier = bool(request.lengths) and (request.admitted_at or 0) <= tracked.since
            if earlier and (start := self._covered_from(request, tracked.purge)) is not None:
                request.purged_from[tracked.purge.id] = start
                tracked.open = True
                tracked.may_be_copied |= self._untracked_copies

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
            if start < extent.end and (tracked := self._purges.get(number)):
                tracked.evicted[extent.tier] += extent.end - max(start, extent.start)
