"""Turns a scheduler's messages into calls on the engine-neutral tracker."""

from array import array
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import msgspec

from cacheledger.core.events import Event, EventLoss, request_handle
from cacheledger.core.keys import EngineKeys
from cacheledger.core.policy.labelling import Span, label_prompt
from cacheledger.core.policy.model import Policy
from cacheledger.engine.faults import log_fault
from cacheledger.engine.messages import (
    CacheCleared,
    ControlsAdopted,
    EvictAck,
    EvictCommand,
    MessagesLost,
    PagesCopied,
    PagesRemoved,
    PagesStored,
    PipeMessage,
    QueueChanged,
    RefusalDecided,
    ReplicaStarted,
    RequestAdmitted,
    RequestFinished,
)
from cacheledger.engine.request_metadata import RequestMetadata
from cacheledger.engine.tracker.cache_tracker import CacheTracker
from cacheledger.engine.tracker.metadata import forked, request_from_metadata
from cacheledger.engine.tracker.miss_causes import LookupRules
from cacheledger.engine.tracker.purge_coordinator import PurgeCoordinator
from cacheledger.engine.tracker.purge_sweeper import PurgeSweeper
from cacheledger.engine.tracker.radix_tree import CacheKey
from cacheledger.engine.tracker.request import CachedTokens, TrackedRequest

SAMPLES_WAIT_MS = 30_000


@dataclass(eq=False)
class _OpenRequest:
    """A caller's request that has not ended. With n > 1, several of the scheduler's make it up."""

    request: TrackedRequest
    note: RequestMetadata
    counted: bool
    awaited: int
    running: int = 0
    idle_since: int = 0
    request_id: str | None = None
    output_tokens: int = 0
    output: "array[int] | None" = None
    first_token_at_us: int | None = None
    tool_calls: int = 0
    aborted: bool = False


class _ScheduledRequest(NamedTuple):
    of: _OpenRequest
    key: CacheKey
    sample: int


class MessageHandler:
    def __init__(
        self,
        started: ReplicaStarted,
        keys: EngineKeys,
        boot: str,
        emit: Callable[[Event], object],
        order: Callable[[EvictCommand], object] = lambda _: None,
    ) -> None:
        self._started, self._boot, self._emit = started, boot, emit
        self._model = started.contract.model
        self._tracker = CacheTracker(emit, keys.fingerprint, started.contract.page_size)
        self._clearing = PurgeSweeper(self._tracker, emit, keys.engine, started.contract)
        self._governor = PurgeCoordinator(self._clearing, emit, order, self._live)
        self._queued: dict[str, TrackedRequest] = {}
        self._unlabelled = label_prompt(Policy(), None, [Span("user")], keys.pseudonym)
        self._numbers = count()
        self._members: dict[int, _ScheduledRequest] = {}
        self._groups: dict[str, _OpenRequest] = {}
        self._whole_at: int | None = None
        self._decoder = msgspec.json.Decoder(RequestMetadata)

    def follow(self, message: PipeMessage, now: int) -> None:
        """Never raises. After a fault, as after a loss, earlier writers are unknown, never guessed."""
        try:
            self._apply(message, now)
        except Exception as error:
            log_fault("the tracker", error)
            self.lose(1, "tracker fault", now)
        self._whole_at = getattr(message, "at", self._whole_at)

    def lose(self, messages: int, reason: str, now: int) -> None:
        self._tracker.forget()
        self._queued.clear()
        self._clearing.lost_sight()
        self._governor.answered()
        self._emit(EventLoss(now, min(self._whole_at or now, now), messages, reason))

    def tick(self, now: int) -> None:
        """Never raises. Call it often: purges and expiry move on only here."""
        self._close_abandoned(now)
        try:
            self._governor.tick(now)
        except Exception as error:
            log_fault("purging", error)
            self.lose(1, "tracker fault", now)

    def _close_abandoned(self, now: int) -> None:
        """Ends each n > 1 request whose other samples never came, as when its caller hung up."""
        for each in list(self._groups.values()):
            if not each.running and now - each.idle_since >= SAMPLES_WAIT_MS:
                each.aborted = True
                self._close(each, now)

    def end(self, now: int) -> None:
        """The scheduler is gone, and with it all that was in flight or in memory."""
        for key in list(self._members):
            self._finish(RequestFinished(now, key, b"", None, True))
        self._close_abandoned(now + SAMPLES_WAIT_MS)
        self._tracker.flush(now, cause="restart")

    def _live(self) -> set[TrackedRequest]:
        opened = {*(member.of for member in self._members.values()), *self._groups.values()}
        return {*(each.request for each in opened), *self._queued.values()}

    def _apply(self, message: PipeMessage, now: int) -> None:
        match message:
            case RequestAdmitted():
                self._admit(message)
            case PagesStored():
                self._store(message)
            case PagesCopied(at, pages, tier):
                self._tracker.copy(pages, tier, at)
            case PagesRemoved(at, pages, tier, for_key, cause):
                member = None if for_key is None else self._members.get(for_key)
                by = member.of.request.labelled.caller.entity if member else None
                self._tracker.evict(pages, at, tier, cause, by)
            case CacheCleared(at):
                self._tracker.flush(at)
                self._clearing.flushed()
            case ControlsAdopted():
                self._governor.adopted(message)
            case EvictAck():
                self._governor.answered()
            case RefusalDecided(decision):
                self._emit(msgspec.structs.replace(decision, request=self._next_handle()))
            case QueueChanged(notes, left):
                for rid in left:
                    self._queued.pop(rid, None)
                for rid, text in notes.items():
                    note = self._decoder.decode(text)
                    self._queued[rid] = request_from_metadata(note, "queued", self._model, sum(note.lengths))
                    self._clearing.notice(self._queued[rid])
            case RequestFinished():
                self._finish(message)
            case MessagesLost(since, messages, reason, running):
                self._whole_at = since
                self.lose(messages, reason, now)
                for key in self._members.keys() - set(running):
                    self._finish(RequestFinished(now, key, b"", None, True))

    def _admit(self, message: RequestAdmitted) -> None:
        tokens = array("q", message.tokens)
        note = self._decoder.decode(message.note) if message.note else RequestMetadata(self._unlabelled, ())
        key = CacheKey(forked(tokens, note.forks), message.namespace)
        opened = self._groups.get(note.group or "")
        if opened is None:
            counted = message.cached is not None and not note.internal and not message.sample
            awaited = note.samples + 1 - message.sample if note.group else 1
            request = request_from_metadata(note, self._next_handle(), self._model, len(tokens))
            request.media = message.media
            opened = _OpenRequest(request, note, counted, awaited)
            if note.group:
                self._groups[note.group] = opened
            if counted and message.cached:
                total, host, storage = message.cached
                rules = LookupRules(scored_from=message.scored_from)
                if decision := note.decision:
                    self._emit(msgspec.structs.replace(decision, request=request.handle))
                    rules = rules._replace(forks=decision.forks, restrictions=decision.restrictions)
                self._tracker.admit(
                    request,
                    key,
                    CachedTokens(total - host - storage, host, storage),
                    message.at,
                    tokens,
                    rules,
                )
            self._clearing.notice(request)
        opened.running += 1
        opened.request_id = opened.request_id or message.request_id
        self._members[message.key] = _ScheduledRequest(opened, key, message.sample)

    def _next_handle(self) -> str:
        return request_handle(self._boot, next(self._numbers))

    def _store(self, message: PagesStored) -> None:
        """A request that began before a loss may be unknown. Its pages then have no known writer."""
        if member := self._members.get(message.key):
            key = member.key
            if message.output:
                output = forked(array("q", message.output), member.of.note.forks, len(key.elements))
                key = key._replace(elements=key.elements + output)
            start = message.end - len(message.pages) * self._tracker.page_size
            self._tracker.store(member.of.request, key, start, message.pages, message.at)
            self._clearing.stored(member.of.request)

    def _finish(self, message: RequestFinished) -> None:
        if (member := self._members.pop(message.key, None)) is None:
            return
        opened, output = member.of, array("q", message.output)
        opened.running -= 1
        opened.awaited -= 1
        opened.idle_since = message.at
        opened.aborted |= message.aborted
        if member.sample or not opened.note.group:
            opened.output_tokens += len(output)
            opened.tool_calls += sum(map(output.count, self._started.tool_call_tokens))
            if member.sample <= 1:
                opened.output, opened.first_token_at_us = output, message.first_token_at_us
        if not opened.running and opened.awaited <= 0:
            self._close(opened, message.at)

    def _close(self, opened: _OpenRequest, at: int) -> None:
        note = opened.note
        self._groups.pop(note.group or "", None)
        if not opened.counted:
            return
        began, answered = note.received_us, opened.first_token_at_us
        self._tracker.finish(
            opened.request,
            at,
            output_tokens=opened.output_tokens,
            output=opened.output,
            first_token_us=max(answered - began, 0) if began and answered else None,
            samples=note.samples,
            tool_calls=opened.tool_calls,
            aborted=opened.aborted,
            request_id=(opened.request_id or "")[:256] or None,
            trace_id=note.trace_id,
        )
