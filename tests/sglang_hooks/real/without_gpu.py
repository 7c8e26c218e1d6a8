"""Run by SGLang's own Python. Feeds its event types to the plugin, and prints each scenario's events."""

import os
import sys
from array import array
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import msgspec
import sglang
from sglang.srt.disaggregation import kv_events
from sglang.srt.disaggregation.kv_events import AllBlocksCleared, BlockRemoved, BlockStored, StorageMedium
from sglang.srt.runtime_context import publish
from sglang.srt.server_args import ServerArgs

from cacheledger.core.context import Context, ContextResult
from cacheledger.core.events import CacheContract
from cacheledger.engine.frontend.annotator import Annotator, HttpCall, TokenizedPrompt
from cacheledger.engine.messages import MessagesLost, ReplicaStarted, decode_messages, encode_message
from cacheledger.engine.request_metadata import ID_PARAM, SAMPLE_PARAM
from cacheledger.engine.scheduler.reporter import ReplicaReporter
from cacheledger.engine.settings import read_settings
from cacheledger.engine.tracker.message_handler import SAMPLES_WAIT_MS, MessageHandler
from sglang_hooks.scheduler.cache_events import CacheEventTranslator
from sglang_hooks.scheduler.hooks import SchedulerHooks
from sglang_hooks.scheduler.kv_events import KvEventReader

PAGE = 16
TOOL_CALL = 9
GPU, HOST, STORAGE = StorageMedium.GPU, StorageMedium.CPU, StorageMedium.EXTERNAL
settings = read_settings()


class Replica:
    def __init__(self):
        self.events, self.queue = [], []
        started = ReplicaStarted(0, CacheContract("m", PAGE), [], [TOOL_CALL])
        self.handler = MessageHandler(started, settings.keys, os.urandom(8).hex(), self.events.append)
        self.translator = CacheEventTranslator(
            ReplicaReporter(self.send), KvEventReader(self.take, published=False)
        )

    def send(self, message):
        for each in decode_messages(bytearray(encode_message(message))):
            self.handler.handle(each, 1)

    def take(self):
        taken, self.queue = self.queue, []
        return taken

    def admit(self, entity, tokens, cached=0, host=0, storage=0, salt=None, samples=1, prefill=True):
        call = HttpCall(
            1, body={"cache_salt": salt}, identity=ContextResult(Context(entity, user="u"), "signed")
        )
        metadata = Annotator(settings, None).annotate(call, TokenizedPrompt(range(tokens), samples=samples))
        params = metadata.to_params() | {ID_PARAM: entity, SAMPLE_PARAM: 0}
        req = SimpleNamespace(
            origin_input_ids=array("q", range(tokens)),
            output_ids=array("q"),
            output_ids_through_stop=array("q", [TOOL_CALL, 1, TOOL_CALL]),
            cache_key_token_ids=lambda ids: ids,
            sampling_params=SimpleNamespace(custom_params=params),
            cached_tokens=cached,
            cached_tokens_host=host,
            cached_tokens_storage=storage,
            extra_key=None,
            cache_salt=None,
            time_stats=SimpleNamespace(prefill_finished_time=0.0),
            finished_reason=object(),
        )
        if prefill:
            self.translator.on_batch_prepared([req])
        return req

    def insert(self, req, start, end):
        self.translator.before_insert(req)
        req.kv = SimpleNamespace(cache_inserted_len=end)
        self.queue.append(stored(start, end, GPU))
        self.translator.after_insert(req)

    def happen(self, *events):
        self.queue += events
        self.translator.drain()


def pages(start, end):
    return [1000 + page for page in range(start // PAGE, end // PAGE)]


def stored(start, end, medium):
    parent = 999 + start // PAGE if start else None
    return BlockStored(pages(start, end), parent, list(range(start, end)), PAGE, None, medium)


def written(**more):
    replica = Replica()
    req = replica.admit("a", 64, **more)
    replica.insert(req, 0, 64)
    replica.translator.on_request_ended(req)
    return replica


def split_over_tiers():
    replica = written()
    replica.happen(stored(0, 64, HOST), BlockRemoved(pages(32, 64), GPU))
    replica.queue.append(stored(32, 64, GPU))
    req = replica.admit("b", 128, cached=64, host=32)
    replica.insert(req, 64, 96)
    replica.translator.on_batch_prepared([req])
    replica.insert(req, 96, 128)
    replica.translator.on_request_ended(req)
    return replica.events


def evicted_from_device():
    replica = written()
    replica.happen(stored(0, 64, HOST), BlockRemoved(pages(0, 64), GPU))
    return replica.events


def from_storage(seen=True):
    replica = written()
    replica.happen(stored(0, 64, HOST), *([stored(0, 64, STORAGE)] if seen else []), AllBlocksCleared())
    replica.translator.on_request_ended(replica.admit("b", 70, cached=64, storage=64))
    return replica.events


def disaggregated():
    prefill, decode = written(), Replica()
    prefill.translator.on_request_ended(prefill.admit("b", 87, cached=64))
    req = decode.admit("b", 87, cached=64, prefill=False)
    decode.insert(req, 0, 80)
    decode.translator.on_request_ended(req)
    return prefill.events + decode.events


def lost_salt():
    replica = written(salt="A")
    replica.translator.on_request_ended(replica.admit("a", 70, cached=64, salt="B"))
    return replica.events


def after_a_loss():
    replica = written()
    replica.admit("c", 10)
    replica.send(MessagesLost(1, 5, "hand-off full", []))
    replica.translator.on_request_ended(replica.admit("b", 70, cached=64))
    return replica.events


def samples_never_sent():
    replica = written(samples=3)
    replica.handler.tick(replica.events[-1].at + 2 * SAMPLES_WAIT_MS)
    return replica.events


def recording_ranks():
    publish(ServerArgs(model_path="dummy", device="cpu"), role="scheduler")
    recording = []
    for rank in range(3):
        kv_events.get_parallel = lambda rank=rank: SimpleNamespace(
            pp_rank=0, attn_tp_rank=rank, attn_cp_rank=0
        )
        params = SimpleNamespace(enable_kv_cache_events=False)
        SchedulerHooks(list)._before_cache_is_built(
            SimpleNamespace(params=params, enable_hierarchical_cache=True)
        )
        recording.append(params.enable_kv_cache_events)
    return recording


def load_into_another_sglang():
    from sglang.srt.managers.scheduler_components.request_retirer import RequestRetirer
    from sglang.srt.plugins import load_plugins

    sglang.__version__ = "9.9.9"
    del RequestRetirer.abandon
    load_plugins()
    with suppress(Exception):  # SGLang's own checks, which follow ours, need a model.
        ServerArgs(model_path="dummy", use_ray=True).check_server_args()


scenarios = [split_over_tiers, evicted_from_device, from_storage, disaggregated, lost_salt, after_a_loss]
results = {each.__name__: each() for each in [*scenarios, samples_never_sent, recording_ranks]}
Path(sys.argv[1]).write_bytes(msgspec.json.encode(results | {"from_unseen_storage": from_storage(False)}))
load_into_another_sglang()
