"""The scheduler: SGLang's default cache with no model, in the worst case for the plugin.

Every request is cold, stores all its tokens and evicts as many. Four caches take turns: one with no
plugin, one with SGLang's KV events alone, and one for each mode with our hooks and a real tracker process.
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
from cacheledger.engine.request_metadata import (
    RequestMetadata,
)
from cacheledger.engine.scheduler.reporter import ReplicaReporter
from cacheledger.engine.scheduler.tracker_pipe import TrackerPipe
from sglang_hooks.scheduler.cache_events import CacheEventTranslator
from sglang_hooks.scheduler.cache_keys import CacheKeyHooks
from tests.support.sglang import FLAGS

TOKENS, OUTPUT, ROUNDS = 4096, 208, 200
SLOTS = (TreeSlot(component="FULL", family=TREE_TOKEN),)


class CacheDriver:
    """Makes a request's calls on the cache as SGLang's scheduler does. `sglang_s` is the time in SGLang."""

    def __init__(self, page_size: int, events: bool) -> None:
        self.sglang_s = 0.0
        self.pool = PagedTokenToKVPoolAllocator(4 * TOKENS, page_size, torch.float16, "cpu", None, False)
        params = CacheInitParams(
            False, None, self.pool, page_size, enable_kv_cache_events=events, tree_slots=SLOTS
        )
        self.cache = UnifiedRadixCache(params)
        self.cache.take_events()
        self.take_events = self.timed_as_sglang(self.cache.take_events)
        self.look_up_key, self.insert_key = (
            self.timed_as_sglang(_req_radix_key),
            self.timed_as_sglang(RadixKey.from_req),
        )
        self.match, self.evict = (
            self.timed_as_sglang(self.cache.match_prefix),
            self.timed_as_sglang(self.cache.evict),
        )
        self.cache.checkpoint = self.checkpoint
        self.prepared = self.ended = self.timed_as_sglang(lambda _: self.cache.take_events())

    def timed_as_sglang(self, work: Callable[..., Any]) -> Callable[..., Any]:
        def timed(*args: Any) -> Any:
            began = time.perf_counter()
            result = work(*args)
            self.sglang_s += time.perf_counter() - began
            return result

        return timed

    def observe(self, pipe: TrackerPipe) -> None:
        translator = CacheEventTranslator(ReplicaReporter(pipe.send), self.take_events, published=False)
        insert_hook = Hook("", before=translator.before_insert, after=translator.after_insert)
        self.cache.checkpoint = partial(insert_hook, self.checkpoint)
        self.prepared, self.ended = (
            lambda req: translator.on_batch_prepared([req]),
            translator.on_request_ended,
        )

    def enforce(self, pipe: TrackerPipe) -> None:
        self.observe(pipe)
        keys = CacheKeyHooks()
        keys.activate(self.cache)
        self.look_up_key = partial(Hook("", around=keys.look_up_key), self.look_up_key)
        from_req = self.insert_key
        self.insert_key = partial(
            Hook("", around=keys.insert_key), lambda _, *args: from_req(*args), RadixKey
        )

    def checkpoint(self, req: Any, *, up_to: int) -> None:
        key = self.insert_key(req, req.full_untruncated_fill_ids[:up_to])
        self.insert_key(req, req.origin_input_ids)
        self.timed_as_sglang(self.insert)(req, key)

    def insert(self, req: Any, key: Any) -> None:
        done, req.kv.cache_inserted_len = req.kv.cache_inserted_len, len(key)
        self.cache.insert(InsertParams(key=key, value=req.slots[: len(key)].clone(), prev_prefix_len=done))

    def serve(self, req: Any) -> tuple[float, float]:
        """Microseconds in all, and outside SGLang's own calls."""
        req.slots = self.pool.alloc(TOKENS + OUTPUT)
        self.sglang_s, began = 0.0, time.perf_counter()
        self.match(MatchPrefixParams(key=self.look_up_key(self.cache, req, req.origin_input_ids)))
        self.evict(EvictParams(num_tokens=TOKENS + OUTPUT))
        self.prepared(req)
        self.cache.checkpoint(req, up_to=TOKENS)
        self.cache.checkpoint(req, up_to=TOKENS + OUTPUT)
        self.ended(req)
        took_s = time.perf_counter() - began
        return took_s * 1e6, (took_s - self.sglang_s) * 1e6


def _request(tokens: "array[int]", params: dict[str, Any]) -> Any:
    return SimpleNamespace(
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
    drivers = [CacheDriver(page_size, events) for events in (False, True, True, True)]
    pipes = [TrackerPipe(ReplicaStarted(0, CacheContract("m", page_size), [], []), list) for _ in range(2)]
    drivers[2].observe(pipes[0])
    drivers[3].enforce(pipes[1])
    observed = RequestMetadata(
        metadata.labelled, metadata.lengths, metadata.context, metadata.received_us, metadata.endpoint
    )
    arms = list(zip(drivers, [{}, {}, observed.to_params(), metadata.to_params()], strict=True))
    time.sleep(3)  # The trackers start, so that their imports are not measured.
    rng, rounds = random.Random(1), []
    for _ in range(ROUNDS):
        tokens = array("q", rng.choices(range(40_000), k=TOKENS + OUTPUT))
        rounds.append([driver.serve(_request(tokens, params)) for driver, params in arms])
        time.sleep(0.01)
    for pipe in pipes:
        pipe.close()
    whole_us = [median(each[arm][0] for each in rounds) for arm in range(4)]
    print(f"scheduler, page size {page_size}: no plugin {whole_us[0]:.0f} us, KV events {whole_us[1]:.0f} us")
    for arm, mode in ((2, "observe"), (3, "enforce")):
        added_us = median(each[arm][1] - each[1][1] for each in rounds)
        print(f"  {mode}: {whole_us[arm]:.0f} us; {added_us:.0f} us beyond KV events (target: at most 150)")
