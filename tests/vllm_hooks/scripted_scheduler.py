"""Drives vLLM's own Scheduler with no model, and prints what was seen as JSON. Run it with vLLM's Python.

The oracle reads the block pool directly: who stored each block, and which blocks a request was given.
"""

import copy
import json
import random
import sys
from collections import Counter
from itertools import count
from types import SimpleNamespace

import torch
from vllm import SamplingParams
from vllm.config import KVEventsConfig
from vllm.engine.arg_utils import EngineArgs
from vllm.utils.hashing import sha256
from vllm.v1.core import kv_cache_utils
from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager, SlidingWindowManager
from vllm.v1.kv_cache_interface import AttentionSpec, KVCacheConfig, KVCacheGroup
from vllm.v1.outputs import ModelRunnerOutput
from vllm.v1.request import Request, RequestStatus
from vllm.v1.structured_output import StructuredOutputManager

from cacheledger.core.context import Context, Label
from cacheledger.core.controls import ControlTarget, Purge
from cacheledger.core.events import CacheContract, EventLoss, Eviction, Hit, PurgeProgress, Reuse, Store
from cacheledger.core.keys import EngineKeys, Key
from cacheledger.core.policy.labelling import Span, label_prompt
from cacheledger.core.policy.model import Policy
from cacheledger.engine.messages import ControlsAdopted, ReplicaStarted, decode_messages, encode_message
from cacheledger.engine.request_metadata import ID_PARAM, RequestMetadata
from cacheledger.engine.scheduler.evict_commands import run_evict_command
from cacheledger.engine.scheduler.reporter import ReplicaReporter
from cacheledger.engine.tracker.message_handler import MessageHandler
from vllm_hooks.hints import SAMPLES_PARAM, attach_params
from vllm_hooks.patching import apply_hooks
from vllm_hooks.scheduler import block_hashes
from vllm_hooks.scheduler.request_watcher import RequestWatcher, waiting_requests
from vllm_hooks.unsupported_settings import find_unfollowed_layers

BLOCK, PUBLIC = 16, 40
SECRET = Key("test", bytes(32))
KEYS = EngineKeys("test", SECRET, SECRET, SECRET, SECRET, {}, {})
SALTS = {"a": 2**50 + 1, "b": 2**50 + 2}
SPEC = AttentionSpec(block_size=BLOCK, num_kv_heads=1, head_size=8, dtype=torch.float32)
CONFIG = EngineArgs(
    sys.argv[1],
    dtype="float32",
    max_model_len=512,
    max_num_seqs=4,
    max_num_batched_tokens=96,
    block_size=BLOCK,
).create_engine_config()
kv_cache_utils.init_none_hash(sha256)


def build_scheduler(kind=Scheduler, blocks=17, lookahead=0, events=False, window=False):
    config = copy.deepcopy(CONFIG)
    config.cache_config.num_gpu_blocks, config.num_hash_lookahead_tokens = blocks, lookahead
    config.scheduler_config.async_scheduling = kind is AsyncScheduler
    config.scheduler_config.scheduler_reserve_full_isl = False
    config.kv_events_config = KVEventsConfig(enable_kv_cache_events=events, publisher="null")
    layers = [FullAttentionManager.layer_config(SPEC)]
    layers += [SlidingWindowManager.layer_config(SPEC, sliding_window=32)] * window
    groups = [KVCacheGroup.from_layers({f"layer{number}": each}) for number, each in enumerate(layers)]
    cache = KVCacheConfig(blocks, [], groups, hash_block_size=BLOCK, cache_hit_alignment_tokens=BLOCK)
    return kind(config, cache, StructuredOutputManager(config), block_size=BLOCK, hash_block_size=BLOCK)


def new_request(
    name, entity, tokens, lookahead=0, store_until=None, given_hashes=None, samples=1, **sampling
):
    spans = [Span("system", [Label(scope="public", sensitivity="public")]), Span("user")]
    forks = [(0, 1), (PUBLIC, SALTS[entity])]
    forks += [] if store_until is None else [(store_until, random.Random(name).getrandbits(60))]
    labelled = label_prompt(Policy(), Context(entity, user="u"), spans, SECRET)
    metadata = RequestMetadata(
        labelled,
        (PUBLIC, len(tokens) - PUBLIC),
        forks=tuple(forks),
        store_until=store_until,
        samples=samples,
        group="g" if samples > 1 else None,
    )
    hinted = SimpleNamespace(kv_hints=None, request_id=name)
    attach_params(hinted, metadata.to_params() | {ID_PARAM: name, SAMPLES_PARAM: samples})
    return Request(
        name,
        tokens,
        SamplingParams(**{"max_tokens": 1, "ignore_eos": True} | sampling),
        None,
        block_hasher=kv_cache_utils.get_request_block_hasher(BLOCK, sha256, lookahead),
        kv_hints=hinted.kv_hints,
        block_hashes=given_hashes,
    )


class Replica:
    """The scheduler with our hooks, and the real tracker in this process."""

    def __init__(self, untracked_copies=False, **options):
        self.scheduler, self.events, self.commands, self.now = build_scheduler(**options), [], [], 1000
        self.pool = self.scheduler.kv_cache_manager.block_pool
        bigrams = bool(options.get("lookahead"))
        started = ReplicaStarted(
            0, CacheContract("m", BLOCK), [], [], bigrams, counted_sample=1, untracked_copies=untracked_copies
        )
        self.handler = MessageHandler(started, KEYS, "0" * 16, self.events.append, self.commands.append)
        clock = SimpleNamespace(now_ms=lambda: self.now, monotonic=lambda: self.now / 1000)
        self.reporter = ReplicaReporter(self._send, 0, lambda: waiting_requests(self.scheduler), clock)
        self.seen, self.writers, self.served, self.in_flight = Counter(), {}, {}, []
        self._record_the_truth()
        block_hashes.limit_stores(self.scheduler.kv_cache_manager)
        self.watcher = RequestWatcher(self.scheduler, self.reporter, self._fail)

    def _fail(self):
        raise SystemExit("a hook failed")

    def _send(self, message):
        self.seen[type(message).__name__] += 1
        self.seen["duplicates"] += getattr(message, "duplicates", False)
        self.handler.handle(next(decode_messages(bytearray(encode_message(message)))), self.now)

    def _record_the_truth(self):
        manager = self.scheduler.kv_cache_manager
        store, allocate = self.pool.cache_full_blocks, manager.allocate_slots

        def stored(request, blocks, num_cached_blocks, num_full_blocks, **more):
            store(request, blocks, num_cached_blocks, num_full_blocks, **more)
            for number in range(num_cached_blocks, num_full_blocks):
                self.writers[blocks[number].block_id] = request, (number + 1) * BLOCK

        def allocated(request, *args, **kwargs):
            found = kwargs.get("new_computed_blocks")
            writers = [self.writers[each.block_id][0].request_id for each in found.blocks[0]] if found else []
            if (blocks := allocate(request, *args, **kwargs)) is not None:
                self.served.setdefault(request.request_id, Counter(writers * BLOCK))
            return blocks

        self.pool.cache_full_blocks, manager.allocate_slots = stored, allocated

    def step(self):
        """The asynchronous scheduler runs one step ahead of the model's output."""
        self.now += 100
        scheduled = self.scheduler.schedule()
        self.seen["preempted"] += len(scheduled.preempted_req_ids or ())
        names = list(scheduled.num_scheduled_tokens)
        sampled = [[] if self.scheduler.requests[name].is_prefill_chunk else [7] for name in names]
        output = ModelRunnerOutput(req_ids=names, sampled_token_ids=sampled)
        self.in_flight.append((scheduled, output))
        if len(self.in_flight) > isinstance(self.scheduler, AsyncScheduler):
            self.scheduler.update_from_output(*self.in_flight.pop(0))
        self.reporter.report_dequeued()
        self.handler.tick(self.now)
        while self.commands:
            run_evict_command(self.commands.pop(0), self.watcher, self.reporter)

    def drain(self):
        while self.scheduler.requests:
            self.step()

    def held(self):
        """The writer and the end position of each block that has a hash."""
        return [self.writers[block.block_id] for block in self.pool.blocks if block.block_hash]

    def of(self, kind):
        return [each for each in self.events if isinstance(each, kind)]

    def check(self):
        assert not self.of(EventLoss)
        names = {hit.request: hit.private.request_id for hit in self.of(Hit)}
        reused, balance = {name: Counter() for name in names.values()}, Counter()
        for each in self.of(Reuse):
            reused[names[each.request]][names.get(each.writer)] += each.tokens
        assert reused == self.served and len(names) == len(reused)
        assert all(hit.cached_tokens == reused[names[hit.request]].total() for hit in self.of(Hit))
        for each in self.of((Store, Eviction)):
            balance[names[each.writer]] += each.tokens if isinstance(each, Store) else -each.tokens
        assert balance == Counter([writer.request_id for writer, _ in self.held()] * BLOCK)
        assert all(end <= (writer.cacheledger_plan.store_until or end) for writer, end in self.held())

    def purge(self, number, entity):
        """Purges while requests run and wait. The other entity must lose nothing to it."""
        self.reporter.forward(
            ControlsAdopted(self.now, number, (Purge(number, ControlTarget(entity=entity)),))
        )
        since = len(self.events)
        for _ in range(400):
            self.step()
            reports = [each for each in self.events[since:] if isinstance(each, PurgeProgress)]
            if reports and not (reports[-1].remaining or reports[-1].in_flight or self.scheduler.requests):
                break
        else:
            raise AssertionError("the purge did not complete")
        self.reporter.forward(ControlsAdopted(self.now, number + 1, ()))
        return [
            writer for writer, end in self.held() if end > PUBLIC and writer.request_id.startswith(entity)
        ]


def play(seed, **options):
    draw, replica, numbers = random.Random(seed), Replica(**options), count()
    texts = [[draw.randrange(9, 99) for _ in range(100)] for _ in range(3)]
    for turn in range(1, 41):
        for _ in range(draw.randrange(1, 6)):
            entity, size = draw.choice("ab"), draw.choice((8, 24, 24, 41, 56))
            tokens = [5] * PUBLIC + draw.choice(texts)[:size] + [7] * draw.choice((0, 0, 20, 40))
            request = new_request(
                f"{entity}{next(numbers)}",
                entity,
                tokens,
                options.get("lookahead", 0),
                PUBLIC + 7 if draw.random() < 0.1 else None,
                max_tokens=draw.choice((1, 20, 50)),
                skip_reading_prefix_cache=draw.random() < 0.15,
            )
            replica.scheduler.add_request(request)
            for _ in range(draw.choice((0, 0, 1, 25))):
                replica.step()
            if draw.random() < 0.1:
                replica.scheduler.finish_requests(request.request_id, RequestStatus.FINISHED_ABORTED)
        if turn % 8 == 0:
            while replica.scheduler.waiting:  # Undated requests count as earlier only once admitted.
                replica.step()
            assert replica.purge(turn, "a") == []
        replica.drain()
        if turn % 15 == 0:
            while not replica.scheduler.reset_prefix_cache():
                replica.step()
        replica.check()
    evictions = replica.of(Eviction)
    assert {each.labels.owner for each in evictions if each.cause == "purge" and each.segment} <= {"a"}
    return replica.seen + Counter(each.cause for each in evictions)


def stores_of_a_long_answer():
    replica = Replica()
    replica.scheduler.add_request(new_request("a0", "a", [5] * 48, max_tokens=200))
    replica.drain()
    return [each.tokens for each in replica.of(Store)]


def hits_with_anothers_hashes():
    replica, tokens = Replica(), [5] * 100
    first = new_request("a0", "a", tokens)
    for request in (first, new_request("b0", "b", tokens, given_hashes=list(first.block_hashes))):
        replica.scheduler.add_request(request)
        replica.drain()
    return [hit.cached_tokens for hit in replica.of(Hit)]


def hits_of_samples_out_of_order():
    replica = Replica()
    for name in ("2_a0", "0_a0", "1_a0"):
        replica.scheduler.add_request(new_request(name, "a", [5] * 50, samples=3, max_tokens=2))
    replica.drain()
    return [(hit.samples, hit.cached_tokens, hit.output_tokens) for hit in replica.of(Hit)]


def left_after_evictions_from_the_middle():
    replica = Replica(untracked_copies=True)
    replica.scheduler.add_request(new_request("a0", "a", [5] * 160))
    replica.drain()
    stored = [block.block_id for block in replica.pool.blocks if block.block_hash]
    replica.pool.evict_blocks([stored[7], stored[1], stored[3], stored[4]])
    replica.watcher.report_events("pressure")
    replica.check()
    return replica.purge(1, "a")


def published_extra_keys(lookahead):
    replica = Replica(events=True, lookahead=lookahead)
    replica.scheduler.add_request(new_request("a0", "a", [5] * 80, lookahead))
    replica.scheduler.schedule()
    return [key for event in replica.pool.take_events() for key in event.extra_keys or [None]]


def offload_limits():
    scheduler, limits = build_scheduler(), []
    scheduler.connector = SimpleNamespace(on_new_request=lambda each: limits.append(each.kv_transfer_params))
    scheduler._enqueue_waiting_request = lambda _: None
    for number, (until, asked) in enumerate(((None, None), (47, None), (47, 16), (47, 999))):
        extra = {"kv_transfer_params": {"max_offload_tokens": asked}} if asked else None
        scheduler.add_request(new_request(f"a{number}", "a", [5] * 80, store_until=until, extra_args=extra))
    return [each and each["max_offload_tokens"] for each in limits]


hasher = kv_cache_utils.get_request_block_hasher(BLOCK, sha256)
results = {"unhooked": block_hashes.find_fork_problems(hasher, BLOCK)}
assert apply_hooks(block_hashes.block_hash_hooks()) == []
results |= {
    "hooked": block_hashes.find_fork_problems(hasher, BLOCK),
    "plain": play(1),
    "asynchronous": play(2, kind=AsyncScheduler),
    "lookahead": play(3, lookahead=1),
    "long answer": stores_of_a_long_answer(),
    "samples": hits_of_samples_out_of_order(),
    "from the middle": left_after_evictions_from_the_middle(),
    "given hashes": hits_with_anothers_hashes(),
    "extra keys": [published_extra_keys(0), published_extra_keys(1)],
    "offload limits": offload_limits(),
    "layers": [find_unfollowed_layers(build_scheduler(window=each)) for each in (False, True)],
}
print(json.dumps(results))
