"""Turns a scheduler's messages into calls on the engine-neutral tracker."""

from array import array
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

import msgspec

from cacheledger.core.enforcement.ruling import apply_forks
from cacheledger.core.events import Event, EventLoss, Hit, request_handle
from cacheledger.core.keys import EngineKeys
from cacheledger.core.policy.labelling import Span, label_prompt
from cacheledger.core.policy.model import Policy
from cacheledger.engine.faults import log_fault
from cacheledger.engine.messages import (
    CacheCleared,
    ControlsAdopted,
    DuplicatesPromoted,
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
    page_ids,
)
from cacheledger.engine.request_metadata import RequestMetadata
from cacheledger.engine.tracker.cache_tracker import CacheTracker
from cacheledger.engine.tracker.metadata import request_from_metadata
from cacheledger.engine.tracker.miss_causes import LookupRules
from cacheledger.engine.tracker.purge_coordinator import PurgeCoordinator
from cacheledger.engine.tracker.purge_sweeper import PurgeSweeper
from cacheledger.engine.tracker.radix_tree import CacheKey
from cacheledger.engine.tracker.request import CachedTokens, TrackedRequest

SAMPLES_WAIT_MS = 30_000


@dataclass(eq=False)
class _OpenRequest:
    """A caller's unfinished request. With n > 1, it consists of several of the scheduler's requests."""

    request: TrackedRequest
    metadata: RequestMetadata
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
    decoded_from: int | None = None
    """On a decode node, when the request arrived from its prefill node."""


class _ScheduledRequest(NamedTuple):
    opened: _OpenRequest
    key: CacheKey
    sample: int


class MessageHandler:
    def __init__(
        self,
        started: ReplicaStarted,
        keys: EngineKeys,
        boot: str,
        emit: Callable[[Event], object],
        send_command: Callable[[EvictCommand], object] = lambda _: None,
    ) -> None:
        self._started, self._boot, self._emit = started, boot, emit
        self._model = started.contract.model
        self._tracker = CacheTracker(
            emit, keys.fingerprint, started.contract.page_size, bigram_keys=started.bigram_keys
        )
        role = (started.contract.settings or {}).get("disaggregation_mode")
        self._disaggregated = role in ("prefill", "decode")  # A node may switch between the two.
        self._sweeper = PurgeSweeper(
            self._tracker, emit, keys.engine, started.contract, started.untracked_copies
        )
        self._coordinator = PurgeCoordinator(self._sweeper, emit, send_command, self._live_requests)
        self._queued: dict[str, TrackedRequest] = {}
        self._unlabelled = label_prompt(Policy(), None, [Span("user")], keys.pseudonym)
        self._numbers = count()
        self._scheduled: dict[int, _ScheduledRequest] = {}
        self._groups: dict[str, _OpenRequest] = {}
        self._complete_until: int | None = None
        self._decoder = msgspec.json.Decoder(RequestMetadata)

    def handle(self, message: PipeMessage, now: int) -> None:
        """Never raises. A fault counts as a lost message, so earlier writers become unknown."""
        try:
            self._apply(message, now)
        except Exception as error:
            log_fault("the tracker", error)
            self.record_loss(1, "tracker fault", now)
        self._complete_until = getattr(message, "at", self._complete_until)

    def record_loss(self, messages: int, reason: str, now: int) -> None:
        self._tracker.forget()
        self._queued.clear()
        self._sweeper.on_messages_lost()
        self._coordinator.on_evict_ack()
        self._emit(EventLoss(now, min(self._complete_until or now, now), messages, reason))

    def tick(self, now: int) -> None:
        """Never raises. Call it often, since purges and expiry make progress only here."""
        self._close_abandoned(now)
        try:
            self._coordinator.tick(now)
        except Exception as error:
            log_fault("purging", error)
            self.record_loss(1, "tracker fault", now)

    def _close_abandoned(self, now: int) -> None:
        """Finishes each n > 1 request whose other samples never arrived, as when its caller disconnected."""
        for each in list(self._groups.values()):
            if not each.running and now - each.idle_since >= SAMPLES_WAIT_MS:
                each.aborted = True
                self._finish_request(each, now)

    def close(self, now: int) -> None:
        """Records the scheduler's exit, which aborts every running request and empties the cache."""
        for number in list(self._scheduled):
            self._finish(RequestFinished(now, number, b"", None, True))
        self._close_abandoned(now + SAMPLES_WAIT_MS)
        self._tracker.flush(now, cause="restart")

    def _live_requests(self) -> set[TrackedRequest]:
        opened = {*(scheduled.opened for scheduled in self._scheduled.values()), *self._groups.values()}
        return {*(each.request for each in opened), *self._queued.values()}

    def _apply(self, message: PipeMessage, now: int) -> None:
        match message:
            case RequestAdmitted():
                self._admit(message)
            case PagesStored():
                self._store(message)
            case DuplicatesPromoted(duplicates):
                self._tracker.promote(duplicates)
            case PagesCopied(at, pages, tier):
                self._tracker.copy(page_ids(pages), tier, at)
            case PagesRemoved(at, pages, tier, displaced_by, cause):
                scheduled = None if displaced_by is None else self._scheduled.get(displaced_by)
                by = scheduled.opened.request.labelled.caller.entity if scheduled else None
                self._tracker.evict(page_ids(pages), at, tier, cause, by, self._started.untracked_copies)
            case CacheCleared(at):
                self._tracker.flush(at)
                self._sweeper.on_flushed()
            case ControlsAdopted():
                self._coordinator.on_controls_adopted(message)
            case EvictAck():
                self._coordinator.on_evict_ack()
            case RefusalDecided(decision):
                self._emit(msgspec.structs.replace(decision, request=self._next_handle()))
            case QueueChanged(added, left):
                for request_id in left:
                    self._queued.pop(request_id, None)
                for request_id, text in added.items():
                    metadata = self._decoder.decode(text)
                    self._queued[request_id] = request_from_metadata(
                        metadata, "queued", self._model, sum(metadata.lengths)
                    )
                    self._sweeper.on_request_seen(self._queued[request_id])
            case RequestFinished():
                self._finish(message)
            case MessagesLost(since, messages, reason, running):
                self._complete_until = since
                self.record_loss(messages, reason, now)
                for number in self._scheduled.keys() - set(running):
                    self._finish(RequestFinished(now, number, b"", None, True))

    def _admit(self, message: RequestAdmitted) -> None:
        tokens = array("q", message.tokens)
        metadata = (
            self._decoder.decode(message.metadata)
            if message.metadata
            else RequestMetadata(self._unlabelled, ())
        )
        key = CacheKey(apply_forks(tokens, metadata.forks), message.namespace)
        opened = self._groups.get(metadata.group or "")
        if opened is None:
            first = message.sample <= self._started.counted_sample
            counted = message.cached is not None and not metadata.internal and first
            awaited = metadata.samples + 1 - message.sample if metadata.group else 1
            request = request_from_metadata(metadata, self._next_handle(), self._model, len(tokens))
            request.media = message.media
            opened = _OpenRequest(request, metadata, counted, awaited)
            if self._disaggregated and message.cached is None and not metadata.internal:
                opened.decoded_from = message.at
            if metadata.group:
                self._groups[metadata.group] = opened
            if counted and message.cached:
                total, host, storage = message.cached
                rules = LookupRules(scored_from=message.scored_from)
                if decision := metadata.decision:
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
            self._sweeper.on_request_seen(request)
        opened.running += 1
        opened.request_id = opened.request_id or message.request_id
        self._scheduled[message.number] = _ScheduledRequest(opened, key, message.sample)

    def _next_handle(self) -> str:
        return request_handle(self._boot, next(self._numbers))

    def _store(self, message: PagesStored) -> None:
        """Ignores a request whose admission was lost. Its pages then have no known writer."""
        if scheduled := self._scheduled.get(message.number):
            key = scheduled.key
            if message.output:
                output = apply_forks(
                    array("q", message.output), scheduled.opened.metadata.forks, len(key.elements)
                )
                key = key._replace(elements=key.elements + output)
            pages = page_ids(message.pages)
            start = message.end - len(pages) * self._tracker.page_size
            self._tracker.store(
                scheduled.opened.request, key, start, pages, message.at, duplicates=message.duplicates
            )
            self._sweeper.on_stored(scheduled.opened.request)

    def _finish(self, message: RequestFinished) -> None:
        if (scheduled := self._scheduled.pop(message.number, None)) is None:
            return
        opened, output = scheduled.opened, array("q", message.output)
        if opened.decoded_from is not None:
            del output[:1]  # The prefill node generated and counted it.
        opened.running -= 1
        opened.awaited -= 1
        opened.idle_since = message.at
        opened.aborted |= message.aborted
        if scheduled.sample or not opened.metadata.group:
            opened.output_tokens += len(output)
            opened.tool_calls += sum(map(output.count, self._started.tool_call_tokens))
            if scheduled.sample <= 1:
                opened.output, opened.first_token_at_us = output, message.first_token_at_us
        if not opened.running and opened.awaited <= 0:
            self._finish_request(opened, message.at)

    def _finish_request(self, opened: _OpenRequest, at: int) -> None:
        metadata = opened.metadata
        self._groups.pop(metadata.group or "", None)
        if opened.decoded_from is not None:
            self._emit(_decode_only_hit(opened, opened.decoded_from))
        if not opened.counted:
            return
        received_us, first_token_at_us = metadata.received_us, opened.first_token_at_us
        first_token_us = None
        if received_us and first_token_at_us:
            first_token_us = max(first_token_at_us - received_us, 0)
        self._tracker.finish(
            opened.request,
            at,
            output_tokens=opened.output_tokens,
            output=opened.output,
            first_token_us=first_token_us,
            samples=metadata.samples,
            tool_calls=opened.tool_calls,
            aborted=opened.aborted,
            request_id=(opened.request_id or "")[:256] or None,
            trace_id=metadata.trace_id,
            header_ids=metadata.header_ids,
        )


def _decode_only_hit(opened: _OpenRequest, at: int) -> Hit:
    """It says who pays, and names no person: the prefill node's hit is the record of the request."""
    request = opened.request
    return Hit(
        at,
        request.handle,
        request.model,
        msgspec.structs.replace(request.labelled.caller, person=None),
        prompt_tokens=0,
        cached_tokens=0,
        output_tokens=opened.output_tokens,
        tool_calls=opened.tool_calls,
        status="aborted" if opened.aborted else "finished",
        context=request.context,
        decode_only=True,
    )
