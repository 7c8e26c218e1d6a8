"""Translates SGLang's requests and KV events into messages for the tracker.

SGLang's KV events do not say whose insert caused them. So they are taken just before and just after each
insert, and kept for the operator's own publisher where there is one.
"""

import time
from array import array
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any

from cacheledger.core.events import EvictionCause, Tier
from cacheledger.engine.messages import CacheCleared, PagesCopied, PagesRemoved, PagesStored
from cacheledger.engine.request_metadata import ID_PARAM, METADATA_PARAM, SAMPLE_PARAM
from cacheledger.engine.scheduler.reporter import ReplicaReporter

_TIERS: dict[str | None, Tier] = {None: "device", "GPU": "device", "CPU_PINNED": "host"}


class CacheEventTranslator:
    def __init__(
        self, reporter: ReplicaReporter, take_events: Callable[[], list[Any]], *, published: bool
    ) -> None:
        """`published` says that the operator's publisher wants the events too."""
        self._reporter = reporter
        self._take_events = take_events
        self._for_operator: list[Any] | None = [] if published else None

    def on_batch_prepared(self, reqs: Sequence[Any]) -> None:
        """Admits each request once, however often it is chunked or retracted.

        Its matched prefix was locked while room was made, so the evictions can be reported after its look-up.
        """
        for req in reqs:
            if not _is_admitted(req):
                self._admit(req, (req.cached_tokens, req.cached_tokens_host, req.cached_tokens_storage))
        self.drain(reqs[0].cacheledger_number if len(reqs) == 1 else None)

    def before_insert(self, req: Any, **_: Any) -> None:
        self.drain()
        if not _is_admitted(req):
            self._admit(req, None)  # On a decode node. Its prefill node has counted the look-up.

    def after_insert(self, req: Any, **_: Any) -> None:
        stored, others = [], []
        for event in self._take():
            if type(event).__name__ == "BlockStored" and _tier(event) == "device":
                stored.append(event.block_hashes)
            else:
                others.append(event)
        if stored:
            pages = stored[0] if len(stored) == 1 else list(chain.from_iterable(stored))
            end = req.kv.cache_inserted_len
            # A bigram key reaches one token beyond its last position.
            output = _token_bytes(req.output_ids) if end >= len(req.origin_input_ids) else b""
            at = self._reporter.clock.now_ms()
            self._reporter.send(PagesStored(at, req.cacheledger_number, end, pages, output))
        if others:
            self._translate(others, None, "pressure")

    def on_request_ended(self, req: Any) -> None:
        """A request that ends in the queue never looked anything up, and is not reported."""
        if not self._reporter.is_running(getattr(req, "cacheledger_number", None)):
            return
        first_token_s = req.time_stats.prefill_finished_time
        first_token_at_us = (
            int((time.time() - time.perf_counter() + first_token_s) * 1e6) if first_token_s else None
        )
        aborted = req.finished_reason is None or type(req.finished_reason).__name__ == "FINISH_ABORT"
        output = _token_bytes(req.output_ids_through_stop)
        self._reporter.finish(req.cacheledger_number, output, first_token_at_us, aborted)

    def drain(self, displaced_by: int | None = None, cause: EvictionCause = "pressure") -> None:
        """Reports the pending events. `displaced_by` is the number of the request that needed room."""
        if events := self._take():
            self._translate(events, displaced_by, cause)

    def take_for_operator(self) -> list[Any]:
        """Every event since the last call, in SGLang's order and unchanged."""
        if not self._for_operator:
            return []
        events, self._for_operator = self._for_operator, []
        return events

    def _take(self) -> list[Any]:
        events = self._take_events()
        if self._for_operator is not None:
            self._for_operator += events
        return events

    def _admit(self, req: Any, cached: tuple[int, int, int] | None) -> None:
        params = req.sampling_params.custom_params or {}
        metadata = params.get(METADATA_PARAM)
        scored = getattr(req, "return_logprob", False) and req.logprob_start_len >= 0
        req.cacheledger_number = -1  # No request has this number. It stays if the call below fails.
        req.cacheledger_number = self._reporter.admit(
            metadata=metadata,
            request_id=params.get(ID_PARAM) if metadata else req.rid,
            sample=params.get(SAMPLE_PARAM, 0),
            tokens=_token_bytes(req.cache_key_token_ids(req.origin_input_ids)),
            namespace=(req.extra_key, req.cache_salt),
            cached=cached,
            media=getattr(getattr(req, "media_prefix_identity", None), "boundaries", ()),
            scored_from=req.logprob_start_len if scored else None,
        )

    def _translate(self, events: list[Any], displaced_by: int | None, cause: EvictionCause) -> None:
        send, at = self._reporter.send, self._reporter.clock.now_ms()
        for event in events:
            kind = type(event).__name__
            if kind == "BlockStored":
                send(PagesCopied(at, event.block_hashes, _tier(event)))
            elif kind == "BlockRemoved":
                send(PagesRemoved(at, event.block_hashes, _tier(event), displaced_by, cause))
            elif kind == "AllBlocksCleared":
                send(CacheCleared(at))


def waiting_requests(scheduler: Any) -> Iterator[tuple[str, str]]:
    """The id and the encoded metadata of each request that has not been admitted yet."""
    for req in chain.from_iterable(scheduler.request_lists().values()):
        if not _is_admitted(req):
            metadata = (req.sampling_params.custom_params or {}).get(METADATA_PARAM)
            if metadata:
                yield req.rid, metadata


def _is_admitted(req: Any) -> bool:
    return hasattr(req, "cacheledger_number")


def _tier(event: Any) -> Tier:
    return _TIERS.get(getattr(event.medium, "value", event.medium), "storage")


def _token_bytes(tokens: Any) -> bytes:
    return (tokens if isinstance(tokens, array) else array("q", tokens)).tobytes()
