"""Run by SGLang's own Python. Follows a real tree both by watching it and by its KV events.

Under seeded traffic, both must give the same ledger events. Writes their counts for each sort of tree.
"""

import json
import random
import sys
from array import array
from collections import Counter
from copy import deepcopy
from pathlib import Path
from types import SimpleNamespace

import torch
from sglang.srt.configs.mamba_utils import Mamba2CacheParams, Mamba2StateShape
from sglang.srt.mem_cache.allocator import PagedTokenToKVPoolAllocator
from sglang.srt.mem_cache.allocator.swa import SWATokenToKVPoolAllocator
from sglang.srt.mem_cache.base_prefix_cache import EvictParams, InsertParams, MatchPrefixParams
from sglang.srt.mem_cache.cache_init_params import CacheInitParams
from sglang.srt.mem_cache.kv.plan import TREE_STATE, TREE_TOKEN, TREE_WINDOW, TreeSlot
from sglang.srt.mem_cache.memory_pool import HybridReqToTokenPool, ReqToTokenPool
from sglang.srt.mem_cache.radix_cache import RadixKey
from sglang.srt.mem_cache.swa_memory_pool import SWAKVPool
from sglang.srt.mem_cache.unified_radix_cache import UnifiedRadixCache
from sglang.srt.runtime_context import publish
from sglang.srt.server_args import ServerArgs

from cacheledger.core.context import Context, ContextResult
from cacheledger.core.events import CacheContract, Eviction, Store
from cacheledger.engine.frontend.annotator import Annotator, HttpCall, TokenizedPrompt
from cacheledger.engine.messages import EvictTarget, ReplicaStarted, decode_messages, encode_message
from cacheledger.engine.scheduler.reporter import ReplicaReporter
from cacheledger.engine.settings import read_settings
from cacheledger.engine.tracker.message_handler import MessageHandler
from sglang_hooks.scheduler.cache_events import CacheEventTranslator
from sglang_hooks.scheduler.eviction import evict_prefix
from sglang_hooks.scheduler.kv_events import KvEventReader, needs_kv_events
from sglang_hooks.scheduler.tree_changes import TreeWatcher
from tests.support.clock import FakeClock

SIZE, STEPS, SEEDS = 8192, 200, 3
settings = read_settings()


def new_cache(kind, page, backend):
    slots = [TreeSlot(component="FULL", family=TREE_TOKEN)]
    requests = ReqToTokenPool(4, 64, "cpu", False)
    allocator = PagedTokenToKVPoolAllocator(SIZE, page, torch.float32, "cpu", None, False)
    if kind == "window":
        slots.append(TreeSlot(component="SWA", family=TREE_WINDOW, window=4))
        pool = SWAKVPool(SIZE, SIZE, page, torch.float32, 1, 1, [0], [1], "cpu")
        allocator = SWATokenToKVPoolAllocator(SIZE, SIZE, page, torch.float32, "cpu", pool, False)
    if kind == "recurrent":
        slots.append(TreeSlot(component="MAMBA", family=TREE_STATE, checkpoint_interval=1))
        sizes = ("intermediate_size", "n_groups", "num_heads", "head_dim", "state_size", "conv_kernel")
        shape = Mamba2StateShape.create(tp_world_size=1, **dict.fromkeys(sizes, 2))
        requests = HybridReqToTokenPool(
            size=4,
            mamba_size=STEPS,
            mamba_spec_state_size=4,
            row_width=64,
            device="cpu",
            enable_memory_saver=False,
            cache_params=Mamba2CacheParams(shape=shape, layers=[0]),
            mamba_layer_ids=[0],
            enable_mamba_extra_buffer=False,
        )
        allocator.state = requests.state
    params = CacheInitParams(False, requests, allocator, page, enable_kv_cache_events=True)
    params.tree_slots, params.tree_core_backend, params.sliding_window_size = tuple(slots), backend, 4
    params.is_eagle = kind == "bigram"
    cache = UnifiedRadixCache(params)
    assert type(cache.tree_core).__name__.startswith("Rust") == (backend == "rust")
    cache.take_events()
    return cache


class Follower:
    """A translator and a tracker behind one source of changes."""

    def __init__(self, source, cache, clock):
        self.events = []
        started = ReplicaStarted(0, CacheContract("m", cache.page_size), [], [], cache.tree_core.is_eagle)
        self.handler = MessageHandler(started, settings.keys, "0" * 32, self.events.append)
        self.translator = CacheEventTranslator(ReplicaReporter(self.send, clock=clock), source)

    def send(self, message):
        for each in decode_messages(bytearray(encode_message(message))):
            self.handler.handle(each, 1)


class Traffic:
    """Requests overlap, so that one may find at its insert that another has stored the same tokens."""

    def __init__(self, kind, page, backend, seed):
        self.rng, self.cache, self.clock = random.Random(seed), new_cache(kind, page, backend), FakeClock()
        self.faults, self.running, self.seen, self.kv_events = [], [], [], []
        self.watcher = TreeWatcher(self.cache, lambda: self.faults.append("fault"))
        oracle = self.oracle = KvEventReader(self.take_kv_events, published=True)
        self.followers = [Follower(source, self.cache, self.clock) for source in (self.watcher, oracle)]

    def take_kv_events(self):
        events = self.cache.take_events()
        self.kv_events += deepcopy(events)
        return events

    def key(self, tokens, salt):
        return RadixKey(tokens, cache_salt=salt, is_bigram=self.cache.tree_core.is_eagle)

    def tell(self, method, *args, **kwargs):
        for follower in self.followers:
            getattr(follower.translator, method)(*args, **kwargs)

    def tokens(self, words):
        return array("q", [word for word in self.rng.choices(range(2), k=words) for _ in range(3)])

    def admit(self):
        rng, cache = self.rng, self.cache
        prompt, salt = self.tokens(rng.randint(2, 8)), rng.choice([None, None, "salt"])
        match = cache.match_prefix(MatchPrefixParams(key=self.key(prompt[:-1], salt)))
        lock = cache.lock(match.last_device_node)
        if rng.random() < 0.3:
            self.make_room()
        call = HttpCall(1, body={}, identity=ContextResult(Context(rng.choice("abc"), user="u"), "signed"))
        metadata = Annotator(settings, None).annotate(call, TokenizedPrompt(prompt))
        output = self.tokens(rng.randint(0, 3))
        req = SimpleNamespace(
            origin_input_ids=prompt,
            output_ids=output,
            output_ids_through_stop=output,
            cache_key_token_ids=lambda ids: ids,
            sampling_params=SimpleNamespace(custom_params=metadata.to_params()),
            cached_tokens=match.device_prefix_len,
            cached_tokens_host=0,
            cached_tokens_storage=0,
            extra_key=None,
            cache_salt=salt,
            time_stats=SimpleNamespace(prefill_finished_time=0.0),
            finished_reason=object(),
            kv=SimpleNamespace(cache_inserted_len=0),
            lock=lock,
            computed=match.device_prefix_len,
        )
        for follower in self.followers:
            vars(req).pop("cacheledger_number", None)  # Both reporters give it the same number.
            follower.translator.on_batch_prepared([req])
        self.running.append(req)
        self.seen.append(req)

    def compute(self):
        if not self.running:
            return
        req, cache = self.rng.choice(self.running), self.cache
        tokens = req.origin_input_ids + req.output_ids
        req.computed += self.rng.randint(1, 20)
        key = self.key(tokens[: req.computed], req.cache_salt).page_aligned(cache.page_size)
        if len(key):
            self.tell("before_insert", req)
            params = InsertParams(key=key, value=cache.token_to_kv_pool_allocator.alloc(len(key)))
            if cache.supports_mamba():
                params.mamba_value = cache.req_to_token_pool.mamba_allocator.alloc(1)
            node = cache.insert(params).last_device_node
            cache.unlock(req.lock)
            req.lock, req.kv.cache_inserted_len = cache.lock(node), len(key)
            self.tell("after_insert", req)
        if req.computed >= len(tokens):
            self.end(req)

    def end(self, req):
        self.cache.unlock(req.lock)
        self.running = [each for each in self.running if each is not req]
        self.tell("on_request_ended", req)

    def retract(self):
        """The request lets go of its prefix, which may be evicted before it computes it again."""
        if self.running:
            req = self.rng.choice(self.running)
            self.cache.unlock(req.lock)
            req.lock, req.computed = None, 0

    def make_room(self):
        amount = self.rng.randint(1, 16)
        choices = [EvictParams(num_tokens=amount)]
        choices += [
            EvictParams(window_num_tokens={name: amount}) for name, _ in self.cache.window_sub_pools()
        ]
        choices += [EvictParams(mamba_num=amount // 4 + 1)] * self.cache.supports_mamba()
        self.cache.evict(self.rng.choice(choices))

    def purge(self):
        if self.seen:
            req = self.rng.choice(self.seen[-8:])
            tokens = req.origin_input_ids + req.output_ids
            start = self.rng.randrange(len(tokens))
            self.tell("drain")
            evict_prefix(
                self.cache, EvictTarget(tokens.tobytes(), (None, req.cache_salt), (), start, "purge")
            )
            self.tell("drain", cause="purge")

    def flush(self):
        for req in self.running:
            self.end(req)
        self.cache.reset()

    def run(self):
        steps = [self.admit, self.compute, self.retract, self.make_room, self.purge, self.flush]
        for step in self.rng.choices(steps, [25, 55, 4, 6, 9, 1], k=STEPS):
            self.clock.sleep(0.001)
            step()
        self.tell("drain")
        watched, oracle = (follower.events for follower in self.followers)
        assert not self.faults
        assert self.oracle.take_for_operator() == self.kv_events
        for ours, theirs in zip(watched, oracle, strict=True):
            assert ours == theirs, (ours, theirs)
        stored, evicted = (
            sum(each.tokens for each in watched if isinstance(each, kind)) for kind in (Store, Eviction)
        )
        assert stored - evicted == len(self.cache.all_values_flatten())
        return Counter(each.cause if isinstance(each, Eviction) else type(each).__name__ for each in watched)


def faults_after_an_unwatched_eviction():
    traffic = Traffic("plain", 1, "rust", 0)
    cache = traffic.cache
    cache.insert(
        InsertParams(key=RadixKey(array("q", range(8))), value=cache.token_to_kv_pool_allocator.alloc(8))
    )
    del cache.tree_core.evict_device_leaf
    cache.evict(EvictParams(num_tokens=8))
    traffic.watcher.take()
    traffic.watcher.take()
    return len(traffic.faults)


def kv_events_are_needed(**differences):
    build = {"enable_hierarchical_cache": False, "is_hybrid_swa": False, "full_tokens_per_layer": None}
    return needs_kv_events(SimpleNamespace(**build | differences))


publish(ServerArgs(model_path="dummy", device="cpu"), role="scheduler")
counts = {
    f"{backend} {kind} {page}": sum(
        (Traffic(kind, page, backend, seed).run() for seed in range(SEEDS)), Counter()
    )
    for backend in ("rust", "python")
    for kind, page in (
        ("plain", 1),
        ("plain", 4),
        ("bigram", 1),
        ("bigram", 4),
        ("window", 1),
        ("recurrent", 1),
    )
}
needed = {
    "default": kv_events_are_needed(),
    "some window layers": kv_events_are_needed(is_hybrid_swa=True, full_tokens_per_layer=64),
    "only window layers": kv_events_are_needed(is_hybrid_swa=True, full_tokens_per_layer=0),
    "host tier": kv_events_are_needed(enable_hierarchical_cache=True),
}
results = {"counts": counts, "faults": faults_after_an_unwatched_eviction(), "needed": needed}
Path(sys.argv[1]).write_text(json.dumps(results))
