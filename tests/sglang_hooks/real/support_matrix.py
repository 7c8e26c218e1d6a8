"""Run by SGLang's own Python. Tries each model and setting on SGLang's classes, and writes what happened."""

import os
import random
import sys
from pathlib import Path
from unittest.mock import patch

import msgspec

from cacheledger.clock import now_ms
from cacheledger.core.controls import ControlTarget, Purge
from cacheledger.core.events import Eviction, Exposure, Hit, Reuse, Store
from cacheledger.engine.messages import ControlsAdopted
from sglang_hooks.scheduler import contract
from sglang_hooks.unsupported_flags import find_unsupported_flags
from sglang_hooks.versions import Sglang1
from tests.sglang_hooks.real.model_configs import LLAMA_70B, MODELS, SETTINGS, Served
from tests.sglang_hooks.real.model_pools import allocated, model_runner
from tests.sglang_hooks.real.scripted_replica import ScriptedReplica

PUBLIC, SECRET, OTHER = range(100, 132), range(200, 264), range(300, 364)


def llama(**flags):
    return model_runner(Served(LLAMA_70B, flags))


def try_model(served):
    runner = model_runner(served)
    started = ScriptedReplica(runner).tracker.started
    # A speculating pool warms a kernel up, which the meta device cannot do.
    growth = None if served.draft_layers else allocated(runner)
    return {"contract": started.contract, "warnings": started.warnings, "growth": growth}


def shared_prefix(flags):
    """Two entities share only the public tokens, and then the first repeats its prompt."""
    replica = ScriptedReplica(llama(**flags))
    for entity, private in (("a", SECRET), ("b", OTHER), ("a", SECRET)):
        replica.serve(entity, PUBLIC, private)
    return replica.tracker.events


def random_traffic(flags):
    """Short prompts of few different tokens, which part at every position, with evictions between them."""
    replica, rng = ScriptedReplica(llama(**flags)), random.Random(1)
    width, differences = -(-replica.cache.page_size // 2), []

    def tokens(count):
        return [token for token in rng.choices((5, 6), k=count) for _ in range(width)]

    for _ in range(80):
        replica.serve(rng.choice("ab"), tokens(2), tokens(rng.randint(1, 6)), tokens(rng.randint(1, 3)))
        if rng.random() < 0.3:
            replica.evict(rng.randint(1, 6) * width)
        stored, evicted = (sum(each.tokens for each in replica.events(kind)) for kind in (Store, Eviction))
        differences.append(stored - evicted - replica.cache.evictable_size())
    reuses = replica.events(Reuse | Exposure)
    return {
        "differences": differences,
        "evicted": evicted,
        "cached": sum(hit.cached_tokens for hit in replica.events(Hit)),
        "attributed": sum(each.tokens for each in reuses if each.writer),
    }


def enforced(flags):
    """Two entities send the same secret, a third may store only the public part, and then one is purged."""
    with ScriptedReplica(llama(**flags)).enforce() as replica:
        cached = [replica.serve(entity, PUBLIC, SECRET) for entity in "abab"]
        held = [replica.cache.evictable_size()]
        cached += [replica.serve("c", PUBLIC, SECRET, store_until=len(PUBLIC)) for _ in range(2)]
        held.append(replica.cache.evictable_size())
        replica.tracker.send(ControlsAdopted(now_ms(), 2, (Purge(1, ControlTarget(entity="a")),)))
        replica.tracker.handler.tick(now_ms())
        delivered = [replica.receive() for _ in range(60)]
        replica.tracker.handler.tick(now_ms() + 1000)
        held.append(replica.cache.evictable_size())
        events = replica.tracker.events[:]
        cached += [replica.serve(entity, PUBLIC, SECRET) for entity in "ba"]
    return {"cached": cached, "held": held, "delivered": delivered, "events": events}


def try_setting(flags):
    args = llama(**flags).kv_cache_configurator.server_args
    refused = find_unsupported_flags(lambda name: getattr(args, name), Sglang1())
    return {
        "shared_prefix": shared_prefix(flags),
        "random_traffic": random_traffic(flags),
        "refused": refused,
        "enforced": None if refused else enforced(flags),
    }


def disaggregated(decode_cache):
    prefill = ScriptedReplica(llama(disaggregation_mode="prefill"))
    prefill.serve("a", PUBLIC, SECRET, output=[7])
    decode = ScriptedReplica(llama(disaggregation_mode="decode"), disable_cache=not decode_cache)
    decode.serve("a", PUBLIC, SECRET, output=range(7, 57), prefilled=True)
    return prefill.events(Hit) + decode.events(Hit)


def with_a_fault_at_start_up(function, mode):
    with (
        patch.object(contract, function, side_effect=KeyError),
        patch.dict(os.environ, CACHELEDGER_MODE=mode),
    ):
        try:
            replica = ScriptedReplica(llama())
        except SystemExit:
            return "stopped"
    replica.serve("a", PUBLIC, SECRET)
    return {"warnings": replica.tracker.started.warnings, "hits": len(replica.events(Hit))}


results = {
    "models": {name: try_model(served) for name, served in MODELS.items()},
    "settings": {name: try_setting(flags) for name, flags in SETTINGS.items()},
    "disaggregated": [disaggregated(decode_cache) for decode_cache in (False, True)],
    "faults": {
        function: {mode: with_a_fault_at_start_up(function, mode) for mode in ("observe", "enforce")}
        for function in ("read_pool_sizes", "read_contract", "tool_call_tokens")
    },
}
Path(sys.argv[1]).write_bytes(msgspec.json.encode(results))
