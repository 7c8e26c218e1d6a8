"""Follows one replica's cache from inside its scheduler, and hands off what it sees.

SGLang's KV events do not say whose insert made them. So they are taken just before and just after each
insert, and kept for the operator's own publisher where there is one.
"""

import time
from array import array
from collections.abc import Callable, Iterable, Sequence
from itertools import count
from typing import Any

from cacheledger.clock import now_ms
from cacheledger.core.events import EvictionCause, Tier
from cacheledger.engine.messages import (
    CacheCleared,
    KeepAlive,
    PagesCopied,
    PagesRemoved,
    PagesStored,
    PipeMessage,
    QueueChanged,
    RequestAdmitted,
    RequestFinished,
)
from cacheledger.engine.request_metadata import ID_PARAM, METADATA_PARAM, SAMPLE_PARAM

_TIERS: dict[str | None, Tier] = {None: "device", "GPU": "device", "CPU_PINNED": "host"}
_ALIVE_EVERY_S = 1.0


class CacheEventTranslator:
    def __init__(
        self, send: Callable[[PipeMessage], None], take_events: Callable[[], list[Any]], *, published: bool
    ) -> None:
        """`published` says that the operator's publisher wants the events too."""
        self._send = send
        self._take_events = take_events
        self._for_operator: list[Any] | None = [] if published else None
        self._keys = count()
        self._running: set[int] = set()
        self._alive_s = 0.0
        self._queued: set[str] = set()

    def running(self) -> list[int]:
        return list(self._running)

    def batch_prepared(self, reqs: Sequence[Any]) -> None:
        """A request is admitted once, however often it is chunked or retracted.

        Its matched prefix was locked while room was made, so what was evicted may follow its look-up.
        """
        for req in reqs:
            if not hasattr(req, "cacheledger_key"):
                self._admit(req, (req.cached_tokens, req.cached_tokens_host, req.cached_tokens_storage))
        self.drain(reqs[0].cacheledger_key if len(reqs) == 1 else None)

    def before_insert(self, req: Any) -> None:
        self.drain()
        if not hasattr(req, "cacheledger_key"):
            self._admit(req, None)  # a decode node: its prefill node has counted the look-up

    def after_insert(self, req: Any) -> None:
        events = self._take()
        own = [each for each in events if type(each).__name__ == "BlockStored" and _tier(each) == "device"]
        if own:
            pages = (
                own[0].block_hashes if len(own) == 1 else [page for each in own for page in each.block_hashes]
            )
            end = req.kv.cache_inserted_len
            output = _bytes(req.output_ids) if end > len(req.origin_input_ids) else b""
            self._send(PagesStored(now_ms(), req.cacheledger_key, end, pages, output))
        if len(own) < len(events):
            self._pass_on([each for each in events if not any(each is stored for stored in own)], None)

    def ended(self, req: Any) -> None:
        """One that ends in the queue never looked anything up, and is not reported."""
        if (key := getattr(req, "cacheledger_key", None)) not in self._running:
            return
        first_token_s = req.time_stats.prefill_finished_time
        first_token_at_us = (
            int((time.time() - time.perf_counter() + first_token_s) * 1e6) if first_token_s else None
        )
        aborted = req.finished_reason is None or type(req.finished_reason).__name__ == "FINISH_ABORT"
        output = _bytes(req.output_ids_through_stop)
        self._running.remove(key)
        self._send(RequestFinished(now_ms(), key, output, first_token_at_us, aborted))

    def tick(self) -> None:
        self.drain()
        if (now_s := time.monotonic()) - self._alive_s >= _ALIVE_EVERY_S:
            self._alive_s = now_s
            self._send(KeepAlive())

    def follow_queue(self, live: Callable[[], Iterable[Any]], *, afresh: bool = False) -> None:
        """Says which requests are waiting now or, after that, which of those still are."""
        if not (afresh or self._queued):
            return
        waiting = {
            req.rid: note
            for req in live()
            if (afresh or req.rid in self._queued)
            and not hasattr(req, "cacheledger_key")
            and (note := (req.sampling_params.custom_params or {}).get(METADATA_PARAM))
        }
        if waiting.keys() != self._queued:
            known, self._queued = self._queued, set(waiting)
            found = {rid: note for rid, note in waiting.items() if rid not in known}
            self._send(QueueChanged(found, list(known - self._queued)))

    def drain(self, for_key: int | None = None, cause: EvictionCause = "pressure") -> None:
        if events := self._take():
            self._pass_on(events, for_key, cause)

    def take_for_operator(self) -> list[Any]:
        """Every event since the last call, in SGLang's order and unchanged."""
        if not (events := self._for_operator):
            return []
        self._for_operator = []
        return events

    def _take(self) -> list[Any]:
        events = self._take_events()
        if self._for_operator is not None:
            self._for_operator += events
        return events

    def _admit(self, req: Any, cached: tuple[int, int, int] | None) -> None:
        key = req.cacheledger_key = next(self._keys)
        params = req.sampling_params.custom_params or {}
        note, sample = params.get(METADATA_PARAM), params.get(SAMPLE_PARAM, 0)
        request_id = params.get(ID_PARAM) if note else req.rid
        tokens = _bytes(req.cache_key_token_ids(req.origin_input_ids))
        namespace = (req.extra_key, req.cache_salt)
        media = getattr(getattr(req, "media_prefix_identity", None), "boundaries", ())
        scored = getattr(req, "return_logprob", False) and req.logprob_start_len >= 0
        scored_from = req.logprob_start_len if scored else None
        self._send(
            RequestAdmitted(
                now_ms(), key, note, request_id, sample, tokens, namespace, cached, media, scored_from
            )
        )
        self._running.add(key)

    def _pass_on(self, events: list[Any], for_key: int | None, cause: EvictionCause = "pressure") -> None:
        at = now_ms()
        for event in events:
            kind = type(event).__name__
            if kind == "BlockStored":
                self._send(PagesCopied(at, event.block_hashes, _tier(event)))
            elif kind == "BlockRemoved":
                self._send(PagesRemoved(at, event.block_hashes, _tier(event), for_key, cause))
            elif kind == "AllBlocksCleared":
                self._send(CacheCleared(at))


def _tier(event: Any) -> Tier:
    return _TIERS.get(getattr(event.medium, "value", event.medium), "storage")


def _bytes(tokens: Any) -> bytes:
    return (tokens if isinstance(tokens, array) else array("q", tokens)).tobytes()
