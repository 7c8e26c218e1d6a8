"""Run by SGLang's own Python. A replica made of SGLang's requests, tree and receiver, with no model.

It calls the plugin's hooks where the scheduler would, and runs the tracker in this process.
"""

import os
from array import array
from contextlib import ExitStack, contextmanager
from functools import partial
from types import SimpleNamespace
from unittest.mock import patch

import torch
import zmq
from sglang.srt.managers.req import Req
from sglang.srt.managers.req_types import FINISH_LENGTH
from sglang.srt.managers.scheduler_components.recv_skipper import SchedulerRecvSkipper
from sglang.srt.managers.scheduler_components.request_receiver import SchedulerRequestReceiver
from sglang.srt.mem_cache import common
from sglang.srt.mem_cache.allocator import PagedTokenToKVPoolAllocator, TokenToKVPoolAllocator
from sglang.srt.mem_cache.base_prefix_cache import EvictParams
from sglang.srt.mem_cache.cache_init_params import CacheInitParams
from sglang.srt.mem_cache.kv.plan import TREE_TOKEN, TreeSlot
from sglang.srt.mem_cache.memory_pool import ReqToTokenPool
from sglang.srt.mem_cache.radix_cache import RadixKey
from sglang.srt.mem_cache.unified_radix_cache import UnifiedRadixCache
from sglang.srt.sampling.sampling_params import SamplingParams

from cacheledger.clock import now_ms
from cacheledger.core.context import Context, Label
from cacheledger.core.events import DecisionEvent
from cacheledger.core.policy.labelling import Span, label_prompt
from cacheledger.core.policy.model import Policy
from cacheledger.engine.messages import decode_messages, encode_message
from cacheledger.engine.request_metadata import RequestMetadata
from cacheledger.engine.scheduler import reporter
from cacheledger.engine.settings import read_settings
from cacheledger.engine.tracker.message_handler import MessageHandler
from sglang_hooks.scheduler import hooks as scheduler_hooks
from sglang_hooks.scheduler.cache_keys import CacheKeyHooks

SLOTS = 2**14
KEYS = read_settings().keys
SOCKET = zmq.Context.instance().socket(zmq.PULL)  # Connected to nothing.


class InProcessTracker:
    """Takes the place of the pipe."""

    command_pipe = None

    def __init__(self, started, _running):
        self.started, self.events, self.commands = started, [], []
        boot = os.urandom(8).hex()
        self.handler = MessageHandler(started, KEYS, boot, self.events.append, self.commands.append)

    def send(self, message):
        for each in decode_messages(bytearray(encode_message(message))):
            self.handler.handle(each, now_ms())

    def read_commands(self):
        taken, self.commands[:] = self.commands[:], []
        return taken

    def count_lost(self, reason):
        raise AssertionError(reason)

    def wait_until_ready(self):
        pass

    pump = close = wait_until_ready


def new_cache(runner, disable=False):
    pools = runner.kv_cache_configurator
    page, options = (
        pools.page_size,
        {"dtype": torch.float32, "device": "cpu", "kvcache": None, "need_sort": False},
    )
    allocator = (
        TokenToKVPoolAllocator(SLOTS, **options)
        if page == 1
        else PagedTokenToKVPoolAllocator(SLOTS, page, **options)
    )
    return UnifiedRadixCache(
        CacheInitParams(
            disable,
            ReqToTokenPool(4, 1024, "cpu", False),
            allocator,
            page,
            is_eagle=pools.spec_algorithm.is_eagle(),
            enable_kv_cache_events=bool(pools.server_args.kv_events_config),
            tree_slots=(TreeSlot(component="FULL", family=TREE_TOKEN),),
        )
    )


class ScriptedReplica:
    def __init__(self, runner, disable_cache=False):
        self.cache, self.enforcing = new_cache(runner, disable_cache), False
        published = bool(runner.kv_cache_configurator.server_args.kv_events_config)
        self.scheduler = SimpleNamespace(
            tree_cache=self.cache,
            model_config=runner.model_config,
            tp_worker=SimpleNamespace(model_runner=runner),
            page_size=self.cache.page_size,
            max_total_num_tokens=SLOTS,
            max_running_requests=4,
            tokenizer=None,
            idle_sleeper=None,
            request_lists=dict,
            kv_events_publisher=SimpleNamespace(enable_kv_cache_events=published),
        )
        plugin = scheduler_hooks.SchedulerHooks(list)
        plugin._reads_kv_events = published
        self.hooks = {each.target.rpartition(".")[2]: each for each in plugin.hooks()}
        with patch.object(reporter, "TrackerPipe", InProcessTracker):
            self.call("get_init_info", self.scheduler)
        self.tracker = plugin._reporting.pipe
        self.receiver = SchedulerRequestReceiver(
            recv_from_tokenizer=SOCKET,
            recv_skipper=SchedulerRecvSkipper.maybe_create(),
            input_blocker=None,
            mm_receiver=None,
            model_config=runner.model_config,
            max_recv_per_poll=-1,
            request_retirer=None,
            get_last_batch=lambda: None,
            rust_server_mode=False,
        )

    def call(self, method, *args):
        """Runs the hook on one of SGLang's methods, without the method."""
        return self.hooks[method](lambda *_: None, *args)

    def events(self, kind):
        return [each for each in self.tracker.events if isinstance(each, kind)]

    @contextmanager
    def enforce(self):
        keys = CacheKeyHooks()
        keys.activate(self.cache)
        look_up = partial(keys.look_up_key, common._req_radix_key)
        insert = partial(keys.insert_key, RadixKey.from_req.__func__, RadixKey)
        with ExitStack() as stack:
            stack.enter_context(patch.object(common, "_req_radix_key", look_up))
            stack.enter_context(patch.object(RadixKey, "from_req", insert))
            self.enforcing = True
            yield self

    def metadata(self, entity, public, private, store_until):
        spans = [Span("system", [Label(scope="public")]), Span("user")]
        labelled = label_prompt(Policy(), Context(entity, user="u", conversation="c"), spans, KEYS.pseudonym)
        if not self.enforcing:
            return RequestMetadata(labelled, (public, private))
        return RequestMetadata(
            labelled,
            (public, private),
            decision=DecisionEvent(0, "-", entity, "cached", controls_version=1),
            forks=((0, 1 << 40), (public, ord(entity) << 40)),
            store_until=store_until,
        )

    def serve(self, entity, public, private, output=(7, 8, 9), store_until=None, prefilled=False):
        """Returns the cached tokens. A decode node's request was `prefilled` elsewhere."""
        params = self.metadata(entity, len(public), len(private), store_until).to_params()
        prompt = array("q", [*public, *private])
        req = Req(os.urandom(8).hex(), "", prompt, SamplingParams(custom_params=params))
        req.init_next_round_input(self.cache)
        req.cached_tokens = cached = req.prefix_len
        req.lock = self.cache.lock(req.last_node)
        rows, page, end = self.cache.req_to_token_pool, self.cache.page_size, len(prompt) + len(output) - 1
        rows.alloc([req])
        row = rows.req_to_token[req.kv.req_pool_idx]
        if cached:
            row[:cached] = self.cache.path_device_indices(req.last_node)
        row[cached:end] = self.cache.token_to_kv_pool_allocator.alloc(-((cached - end) // page) * page)[
            : end - cached
        ]
        req.kv.set_row_len(end)
        req.extend_end = len(prompt)
        if not prefilled:
            self.call("prepare_for_extend", SimpleNamespace(reqs=[req]))
        req.output_ids.append(output[0])
        common.checkpoint_kv_cache(req, self.cache)
        req.output_ids.extend(output[1:])
        req.finish_outside_step(FINISH_LENGTH(len(output)))
        common.release_kv_cache(req, self.cache, checkpoint=True)
        self.call("release", None, req)
        return cached

    def evict(self, tokens):
        self.cache.evict(EvictParams(num_tokens=tokens))
        self.call("publish_kv_events", None)

    def receive(self):
        """One step's receiving, which may be skipped. Returns how many of our commands it delivered."""
        name = "_broadcast_reqs_across_ranks"
        hook, original = self.hooks[name], getattr(SchedulerRequestReceiver, name)
        with patch.object(SchedulerRequestReceiver, name, lambda *args: hook(original, *args)):
            received = self.receiver.recv_requests(local_reqs=[])
        for each in received:
            self.call("handle_rpc_request", self.scheduler, each)
        return len(received)
