"""Follows a vLLM scheduler's requests from admission to their end, and says whose each store is."""

import time
from array import array
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from hashlib import blake2b
from itertools import chain
from typing import Any

import numpy

from cacheledger.core.enforcement.ruling import fork_value
from cacheledger.core.events import EvictionCause
from cacheledger.engine.hooks import Hook
from cacheledger.engine.messages import EvictTarget
from cacheledger.engine.request_metadata import ID_PARAM, METADATA_PARAM
from cacheledger.engine.scheduler.reporter import ReplicaReporter
from vllm_hooks.hints import SAMPLES_PARAM, read_params
from vllm_hooks.scheduler.block_watcher import BlockWatcher
from vllm_hooks.unsupported_settings import cache_tiers, followed_group

STOP_NOTICE_WAIT_S = 1.0
"""The HTTP process finds stop strings, aborts the request, and then says that it was no abort."""


class RequestWatcher:
    """Also the `EvictableCache` on which evict commands run."""

    def __init__(self, scheduler: Any, reporter: ReplicaReporter, on_fault: Callable[[], object]) -> None:
        """`on_fault` is called whenever something may have been missed."""
        self._scheduler, self._reporter = scheduler, reporter
        manager = self._manager = scheduler.kv_cache_manager
        pool = manager.block_pool
        self._blocks, self._group = BlockWatcher(pool, reporter), followed_group(scheduler)
        self._has_storage = "storage" in cache_tiers(scheduler.vllm_config)
        self._before_first_token: list[Any] = []
        self._samples_admitted: dict[str, int] = {}
        self._maybe_stopped: dict[str, tuple[float, Any]] = {}
        # Hooked on the instances, so that they work for whichever class of scheduler this server was given.
        hook = partial(Hook, on_fault=on_fault)
        store = hook("the pool's store", before=self._before_store, after=self._after_store)
        pool.cache_full_blocks = partial(store, pool.cache_full_blocks)
        reset = hook("the pool's reset", result=self._after_reset)
        pool.reset_prefix_cache = partial(reset, pool.reset_prefix_cache)
        manager.allocate_slots = self._watching(
            manager.allocate_slots, hook("admission", after=self._on_allocated)
        )
        output = hook("the step's output", after=self._after_output)
        scheduler.update_from_output = partial(output, scheduler.update_from_output)
        scheduler._free_request = partial(
            hook("a request's end", before=self._on_ended), scheduler._free_request
        )

    def evict(self, target: EvictTarget) -> None:
        self._blocks.evict(target)

    def flush_if_idle(self) -> None:
        """Other engines may share a storage connector, so it is left alone."""
        if not self._scheduler.requests:
            on_host = self._scheduler.connector is not None and not self._has_storage
            self._scheduler.reset_prefix_cache(reset_connector=on_host)

    def report_events(self, cause: EvictionCause) -> None:
        self._blocks.report_removals(cause=cause)

    def on_stopped(self, output_tokens: Mapping[str, int]) -> None:
        """These requests ended at a stop string, after so many tokens. Their aborts may come first."""
        for request_id, count in output_tokens.items():
            if held := self._maybe_stopped.pop(request_id, None):
                self._finish(held[1], False, count)
            elif (request := self._scheduler.requests.get(request_id)) is not None:
                request.cacheledger_stopped_after = count

    def finish_aborted(self, *, without_waiting: bool = False) -> None:
        """Call it often. It reports the aborts for which no stop string was announced."""
        now_s = self._reporter.clock.monotonic()
        for request_id, (deadline_s, request) in list(self._maybe_stopped.items()):
            if without_waiting or now_s >= deadline_s:
                del self._maybe_stopped[request_id]
                self._finish(request, True)

    def _watching(self, allocate: Callable[..., Any], after: Hook) -> Callable[..., Any]:
        """vLLM allocates for every running request at every step, so the usual case calls no hook."""
        removed = self._blocks.removed

        def allocate_slots(request: Any, *args: Any, **kwargs: Any) -> Any:
            blocks = allocate(request, *args, **kwargs)
            if blocks is not None and (removed or not hasattr(request, "cacheledger_number")):
                after(id, request)
            return blocks

        return allocate_slots

    def _on_allocated(self, request: Any) -> None:
        self._admit_once(request)
        self._blocks.report_removals(request.cacheledger_number)

    def _before_store(self, request: Any, **_: Any) -> None:
        self._admit_once(request)
        self._blocks.before_store(request)

    def _after_store(
        self,
        request: Any,
        blocks: list[Any],
        num_cached_blocks: int,
        num_full_blocks: int,
        block_size: int,
        kv_cache_group_id: int,
        **_: Any,
    ) -> None:
        """A request whose input is streamed has no one prompt, so what it stores gets no writer."""
        if kv_cache_group_id == self._group and not request.resumable and num_cached_blocks < num_full_blocks:
            stored = blocks[num_cached_blocks:num_full_blocks]
            self._blocks.after_store(request, stored, num_cached_blocks, block_size)

    def _after_reset(self, was_reset: bool) -> None:
        if was_reset:
            self._blocks.report_cleared()

    def _admit_once(self, request: Any) -> None:
        """A preempted request is allocated again, and hits its own blocks. That look-up does not count."""
        if hasattr(request, "cacheledger_number"):
            return
        request.cacheledger_number = -1  # No request has this number. It stays if the calls below fail.
        request.cacheledger_first_token_us = None
        params, stats, adapter = read_params(request), request.prefill_stats, request.lora_request
        if stats.num_local_cached_tokens:
            held = self._manager.get_blocks(request.request_id).blocks
            self._blocks.report_delayed_among(block.block_id for block in chain.from_iterable(held))
        external = stats.num_external_cached_tokens
        namespace = (adapter and f"{adapter.lora_name} {adapter.lora_path}", request.cache_salt or None)
        request.cacheledger_number = self._reporter.admit(
            metadata=params.get(METADATA_PARAM),
            request_id=params.get(ID_PARAM, request.request_id),
            sample=self._number_sample(request, params.get(SAMPLES_PARAM, 1)),
            tokens=_key_elements(request),
            namespace=namespace if request.prompt_embeds is None else (None, request.request_id),
            cached=(stats.num_cached_tokens, *((0, external) if self._has_storage else (external, 0))),
            scored_from=request.prefix_cache_hit_limit,
        )
        self._before_first_token.append(request)

    def _number_sample(self, request: Any, samples: int) -> int:
        """Numbers samples from 1 in order of admission. One that waits for its grammar may be overtaken."""
        if samples == 1:
            return 0
        number = self._samples_admitted.pop(_parent_id(request), 0) + 1
        if number < samples:
            self._samples_admitted[_parent_id(request)] = number
        return number

    def _after_output(self, *_: Any, **__: Any) -> None:
        if self._before_first_token:
            self._before_first_token = [
                each
                for each in self._before_first_token
                if not (_note_first_token(each) or each.is_finished())
            ]

    def _on_ended(self, request: Any, *_: Any, **__: Any) -> None:
        """A request that ends in the queue never looked anything up, and is not reported."""
        if not self._reporter.is_running(getattr(request, "cacheledger_number", None)):
            if read_params(request).get(SAMPLES_PARAM, 1) > 1:  # Its siblings end with it.
                self._samples_admitted.pop(_parent_id(request), None)
            return
        _note_first_token(request)
        self._blocks.report_delayed(request)
        aborted = request.status.name in ("FINISHED_ABORTED", "FINISHED_ERROR")
        if (count := getattr(request, "cacheledger_stopped_after", None)) is not None:
            self._finish(request, False, count)
        elif aborted and request.kv_hints and request.sampling_params and request.sampling_params.stop:
            deadline_s = self._reporter.clock.monotonic() + STOP_NOTICE_WAIT_S
            self._maybe_stopped[request.request_id] = deadline_s, request
        else:
            self._finish(request, aborted)

    def _finish(self, request: Any, aborted: bool, output_tokens: int | None = None) -> None:
        output = array("q", request.output_token_ids[:output_tokens]).tobytes()
        self._reporter.finish(request.cacheledger_number, output, request.cacheledger_first_token_us, aborted)


def waiting_requests(scheduler: Any) -> Iterator[tuple[str, str]]:
    """The id and the encoded metadata of each request that has not been admitted yet."""
    for request in scheduler.requests.values():
        if not hasattr(request, "cacheledger_number") and (
            metadata := read_params(request).get(METADATA_PARAM)
        ):
            yield request.request_id, metadata


def _parent_id(sample: Any) -> str:
    """vLLM puts each sample's index before the id that they share."""
    return str(sample.request_id).partition("_")[2]


def _note_first_token(request: Any) -> bool:
    if request.cacheledger_first_token_us is None and request.num_output_tokens:
        request.cacheledger_first_token_us = time.time_ns() // 1000
    return request.cacheledger_first_token_us is not None


def _key_elements(request: Any) -> bytes:
    """The prompt's tokens. All media have the same placeholders, so an item's first gets its identity."""
    if request.prompt_token_ids is None:
        return bytes(8 * request.num_prompt_tokens)
    elements = numpy.array(request.prompt_token_ids, dtype=numpy.int64)
    for item in request.mm_features:
        identity = int.from_bytes(blake2b(item.identifier.encode(), digest_size=7).digest())
        elements[item.mm_position.offset] = fork_value(identity, 0)
    return elements.tobytes()
