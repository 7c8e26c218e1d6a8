"""Run by SGLang's own Python. Changes SGLang as a release might, and starts the plugin in each result.

Each runs in a forked process. The exit status and the log of each go to the JSON file that is named.
"""

import inspect
import json
import logging
import os
import sys
import tempfile
import textwrap
import traceback
from array import array
from pathlib import Path

import sglang
import sglang.srt.entrypoints.http_server  # Imported once here, and not in every forked process.
from sglang.srt.managers import io_struct, schedule_batch
from sglang.srt.managers.scheduler import Scheduler
from sglang.srt.mem_cache import common
from sglang.srt.mem_cache.pure_swa_radix_cache import PureSWARadixCache
from sglang.srt.mem_cache.radix_cache import RadixKey
from sglang.srt.mem_cache.unified_radix_cache import UnifiedRadixCache
from sglang.srt.plugins import load_plugins
from sglang.srt.runtime_context import publish
from sglang.srt.server_args import ServerArgs

from sglang_hooks.scheduler.fork_check import _OWNER, _PROMPT, _PUBLIC, _STRANGER, _request, empty_cache

live = {"cache_class": UnifiedRadixCache}


def edit(function, old, new):
    """Changes a function's source, for every module that has imported it."""
    function = inspect.unwrap(function)
    source = textwrap.dedent(inspect.getsource(function))
    assert old in source
    edited = {}
    source = "from __future__ import annotations\n" + source[source.index("def ") :].replace(old, new)
    exec(source, function.__globals__, edited)
    function.__code__ = edited[function.__name__].__code__


def unchanged():
    pass


def all_layers_windowed():
    live.update(cache_class=PureSWARadixCache, sliding_window_size=64)


def hook_target_renamed():
    common.request_key = common._req_radix_key
    del common._req_radix_key


def look_up_builds_its_own_key():
    edit(common.match_kv_cache, "_req_radix_key(tree_cache, req, token_ids, ", "RadixKey(token_ids, limit=")


def insert_builds_its_own_key():
    original = UnifiedRadixCache.insert

    def insert(cache, params):
        params.key = RadixKey(array("q", range(100, 100 + len(params.key))))
        return original(cache, params)

    UnifiedRadixCache.insert = insert


def both_build_their_own_keys():
    look_up_builds_its_own_key()
    insert_builds_its_own_key()


def tree_keeps_32_bits_of_a_token():
    def narrowed(original):
        def call(cache, params):
            params.key.token_ids = array("q", (each % 2**32 for each in params.key.token_ids))
            return original(cache, params)

        return call

    UnifiedRadixCache.insert = narrowed(UnifiedRadixCache.insert)
    UnifiedRadixCache.match_prefix = narrowed(UnifiedRadixCache.match_prefix)


def custom_params_dropped():
    original = schedule_batch.Req.__init__

    def build(req, *args):
        original(req, *args)
        req.sampling_params.custom_params = None

    schedule_batch.Req.__init__ = build


def last_insert_takes_another_way():
    edit(common.release_kv_cache, "tree_cache.checkpoint(", "tree_cache.checkpoint_into_tree(")


def cache_takes_other_arguments():
    edit(common.release_kv_cache, "checkpoint: bool", "keep: bool")


def prefetch_takes_another_way():
    UnifiedRadixCache.read_storage = UnifiedRadixCache.prefetch_from_storage
    edit(Scheduler._prefetch_kvcache, ".prefetch_from_storage(", ".read_storage(")


def weight_update_renamed():
    del io_struct.UpdateWeightsFromIPCReqInput


def build_scheduler(scheduler):
    scheduler.tree_cache = empty_cache(**live)
    scheduler.enable_hicache_storage = live["cache_class"] is UnifiedRadixCache
    scheduler.enable_unified_cache_external_linker = scheduler.enable_lmcache = False


def start(change):
    sglang.__version__ += ".post9"
    change()
    Scheduler.__init__ = build_scheduler
    load_plugins()
    cache = Scheduler().tree_cache
    allocator = cache.token_to_kv_pool_allocator
    assert allocator.available_size() == allocator.size and "checkpoint" not in vars(cache)


def delayed_in_the_queue(_):
    """Prints which of a colleague and a stranger wait for a request that has the same tokens."""
    from sglang.srt.managers import schedule_policy

    Scheduler.__init__, Scheduler.run_event_loop = build_scheduler, lambda _: None
    load_plugins()
    (scheduler := Scheduler()).run_event_loop()
    schedule_policy.IN_BATCH_PREFIX_CACHING_DEPRIORITIZE_THRESHOLD = _PUBLIC + 1
    queue = [_request(salt, _PROMPT) for salt in (_OWNER, _STRANGER, _OWNER)]
    for req, name in zip(queue, ("first", "stranger", "colleague"), strict=True):
        req.rid = name
    policy = schedule_policy.SchedulePolicy("lpm", scheduler.tree_cache, False, False, False)
    print("delayed:", *policy._compute_prefix_matches(queue, policy.policy), file=sys.stderr)


def in_a_new_process(run, change):
    with tempfile.TemporaryFile("w+") as log:
        if not (child := os.fork()):
            os.dup2(log.fileno(), 2)
            logging.getLogger("cacheledger").setLevel(logging.INFO)
            logging.getLogger("cacheledger").addHandler(logging.StreamHandler())
            logging.getLogger("cacheledger").propagate = False
            try:
                run(change)
            except SystemExit as stop:
                os._exit(stop.code)
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        log.seek(0)
        return status, log.read()


publish(ServerArgs(model_path="dummy", device="cpu"), role="scheduler")
changes = [
    unchanged,
    all_layers_windowed,
    hook_target_renamed,
    look_up_builds_its_own_key,
    insert_builds_its_own_key,
    both_build_their_own_keys,
    tree_keeps_32_bits_of_a_token,
    custom_params_dropped,
    last_insert_takes_another_way,
    cache_takes_other_arguments,
    prefetch_takes_another_way,
    weight_update_renamed,
]
results = {each.__name__: in_a_new_process(start, each) for each in changes}
if sglang.__version__.startswith("0.5."):
    results["queue"] = in_a_new_process(delayed_in_the_queue, None)
Path(sys.argv[1]).write_text(json.dumps(results))
