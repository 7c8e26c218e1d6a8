"""The scheduler: SGLang's default cache with no model, in the worst case for the plugin.

Every request is cold, stores all its tokens and evicts as many. Four caches take turns: one with no plugin,
one for each mode, and one followed by KV events, as a cache with a slower tier is. Trackers are real.
"""

import random
import time
from array import array
from collections.abc import Callable
from functools import partial
from statistics import median
from types import SimpleNamespace
from typing import Any

import torch
from sglang.srt.mem_cache.allocator import PagedTokenToKVPoolAllocator
from sglang.srt.mem_cache.base_prefix_cache import EvictParams, InsertParams, MatchPrefixParams
from sglang.srt.mem_cache.cache_init_params import CacheInitParams
from sglang.srt.mem_cache.common import _req_radix_key
from sglang.srt.mem_cache.kv.plan import TREE_TOKEN, TreeSlot
from sglang.srt.mem_cache.radix_cache import RadixKey
from sglang.srt.mem_cache.unified_radix_cache import UnifiedRadixCache
from sglang.srt.runtime_context import publish
from sglang.srt.server_args import prepare_server_args

from cacheledger.core.events import CacheContract
from cacheledger.engine.hooks import Hook
from cacheledger.engine.messages import ReplicaStarted
from cacheledger.engine.request_metadata import RequestMetadata
from cacheledger.engine.scheduler.reporter import ReplicaReporter
from cacheledger.engine.scheduler.tracker_pipe import TrackerPipe
from sglang_hooks.scheduler.cache_changes import ChangeSource
from sglang_hooks.scheduler.cache_events import CacheEventTranslator
from sglang_hooks.scheduler.cache_keys import CacheKeyHooks
from sglang_hooks.scheduler.kv_events import KvEventReader
from sglang_hooks.scheduler.tree_changes import TreeWatcher
from tests.support.sglang import FLAGS

TOKENS, OUTPUT, ROUNDS = 4096, 208, 200
SLOTS = (TreeSlot(component="FULL", family=TREE_TOKEN),)


class CacheDriver:
    """Makes a request's calls on the cache as SGLang's scheduler does."""

    def __init__(self, page_size: int, *, kv_events: bool = False) -> None:
        self.pool = PagedTokenToKVPoolAllocator(4 * TOKENS, page_size, torch.float16, "cpu", None, False)
        params = CacheInitParams(
            False, None, self.pool, page_size, enable_kv_cache_events=kv_events, tree_slots=SLOTS
        )
        self.cache = UnifiedRadixCache(params)
        self.cache.checkpoint = self.checkpoint
        self.look_up_key, self.insert_key = _req_radix_key, RadixKey.from_req
        self.prepared: Callable[[list[Any]], None] = lambda _: None
        self.ended: Callable[[Any], None] = lambda _: None
        self._kv_events = kv_events

    def observe(self, pipe: TrackerPipe) -> None:
        source: ChangeSource = (
            KvEventReader(self.cache.take_events, published=False)
            if self._kv_events
            else TreeWatcher(self.cache, _abandon)
        )
        translator = CacheEventTranslator(ReplicaReporter(pipe.send), source)
        insert_hook = Hook(
            "", before=translator.before_insert, after=translator.after_insert, on_fault=_abandon
        )
        self.cache.checkpoint = partial(insert_hook, self.checkpoint)
        self.prepared, self.ended = translator.on_batch_prepared, translator.on_request_ended

    def enforce(self, pipe: TrackerPipe) -> None:
        self.observe(pipe)
        keys = CacheKeyHooks()
        keys.activate(self.cache)
        self.look_up_key = partial(Hook("", around=keys.look_up_key), _req_radix_key)
        self.insert_key = partial(Hook("", around=keys.insert_key), RadixKey.from_req.__func__, RadixKey)

    def checkpoint(self, req: Any, *, up_to: int) -> None:
        key = self.insert_key(req, req.full_untruncated_fill_ids[:up_to])
        self.insert_key(req, req.origin_input_ids)
        done, req.kv.cache_inserted_len = req.kv.cache_inserted_len, len(key)
        self.cache.insert(InsertParams(key=key, value=req.slots[: len(key)].clone(), prev_prefix_len=done))

    def serve(self, req: Any) -> float:
        """Returns the processor time in microseconds."""
        req.slots = self.pool.alloc(TOKENS + OUTPUT)
        began = time.thread_time()
        self.cache.match_prefix(
            MatchPrefixParams(key=self.look_up_key(self.cache, req, req.origin_input_ids))
        )
        self.cache.evict(EvictParams(num_tokens=TOKENS + OUTPUT))
        self.prepared([req])
        self.cache.checkpoint(req, up_to=TOKENS)
        self.cache.checkpoint(req, up_to=TOKENS + OUTPUT)
        self.ended(req)
        return (time.thread_time() - began) * 1e6


def _abandon() -> None:
    raise SystemExit("a hook failed, so its cost cannot be measured")


def _request(tokens: "array[int]", params: dict[str, Any]) -> Any:
    return SimpleNamespace(
        rid="generated",
        origin_input_ids=tokens[:TOKENS],
        output_ids=tokens[TOKENS:],
        output_ids_through_stop=tokens[TOKENS:],
        full_untruncated_fill_ids=tokens,
        cache_key_token_ids=lambda ids: ids,
        sampling_params=SimpleNamespace(custom_params=params),
        kv=SimpleNamespace(cache_inserted_len=0),
        time_stats=SimpleNamespace(prefill_finished_time=time.perf_counter()),
        skip_radix_cache_insert=False,
        **dict.fromkeys(("cached_tokens", "cached_tokens_host", "cached_tokens_storage"), 0),
        **dict.fromkeys(
            ("extra_key", "cache_salt", "_user_cache_salt", "media_prefix_identity", "finished_reason")
        ),
    )


def measure(metadata: RequestMetadata, page_size: int) -> None:
    publish(prepare_server_args(list(FLAGS)), role="test")
    drivers = [CacheDriver(page_size, kv_events=each) for each in (False, False, False, True)]
    pipes = [TrackerPipe(ReplicaStarted(0, CacheContract("m", page_size), [], []), list) for _ in range(3)]
    drivers[1].observe(pipes[0])
    drivers[2].enforce(pipes[1])
    drivers[3].observe(pipes[2])
    observed = RequestMetadata(
        metadata.labelled, metadata.lengths, metadata.context, metadata.received_us, metadata.endpoint
    )
    arms = list(
        zip(drivers, [{}, observed.to_params(), metadata.to_params(), observed.to_params()], strict=True)
    )
    time.sleep(3)  # The trackers start, so that they are reading their pipes.
    rng = random.Random(1)
    times: list[list[float]] = [[] for _ in arms]
    for _ in range(ROUNDS):
        tokens = array("q", rng.choices(range(40_000), k=TOKENS + OUTPUT))
        for arm in rng.sample(
            range(len(arms)), len(arms)
        ):  # The first to run finds the processor's caches cold.
            driver, params = arms[arm]
            times[arm].append(driver.serve(_request(tokens, params)))
        time.sleep(0.01)
    for pipe in pipes:
        pipe.close()
    plain_us, observe_us, enforce_us, events_us = map(median, times)
    print(f"scheduler, page size {page_size}: no plugin {plain_us:.0f} us")
    for mode, took_us in (("observe", observe_us), ("enforce", enforce_us)):
        print(f"  {mode}: {took_us:.0f} us, {took_us / plain_us:.2f}x (target: at most 2x)")
    print(f"  observe, by KV events: {events_us:.0f} us, {events_us / plain_us:.2f}x")
