"""Translates SGLang's requests and its cache's changes into messages for the tracker.

A change does not say whose insert caused it. So changes are taken just before and just after each insert.
"""

import time
from array import array
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

from cacheledger.core.events import EvictionCause
from cacheledger.engine.messages import CacheCleared, PagesCopied, PagesRemoved, PagesStored
from cacheledger.engine.request_metadata import ID_PARAM, METADATA_PARAM, SAMPLE_PARAM
from cacheledger.engine.scheduler.reporter import ReplicaReporter
from sglang_hooks.scheduler.cache_changes import CacheChange, ChangeSource


class CacheEventTranslator:
    def __init__(self, reporter: ReplicaReporter, source: ChangeSource) -> None:
        self._reporter = reporter
        self._source = source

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
        for change in self._source.take(req.kv.cache_inserted_len):
            if (end := change.end) is None:
                self._report(change, None, "pressure")
                continue
            # A bigram key reaches one token beyond its last position.
            output = _token_bytes(req.output_ids) if end >= len(req.origin_input_ids) else b""
            at = self._reporter.clock.now_ms()
            self._reporter.send(PagesStored(at, req.cacheledger_number, end, change.pages, output))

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
        """Reports the pending changes. `displaced_by` is the number of the request that needed room."""
        for change in self._source.take():
            self._report(change, displaced_by, cause)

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

    def _report(self, change: CacheChange, displaced_by: int | None, cause: EvictionCause) -> None:
        send, at = self._reporter.send, self._reporter.clock.now_ms()
        match change.kind:
            case "stored":
                send(PagesCopied(at, change.pages, change.tier))
            case "removed":
                send(PagesRemoved(at, change.pages, change.tier, displaced_by, cause))
            case "cleared":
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


def _token_bytes(tokens: Any) -> bytes:
    return (tokens if isinstance(tokens, array) else array("q", tokens)).tobytes()
