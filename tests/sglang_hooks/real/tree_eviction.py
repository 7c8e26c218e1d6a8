"""Run by SGLang's own Python. Evicts chosen prefixes from its real tree, and checks what is left."""

import random
from array import array

import torch
from sglang.srt.mem_cache.allocator import PagedTokenToKVPoolAllocator, TokenToKVPoolAllocator
from sglang.srt.mem_cache.base_prefix_cache import InsertParams, MatchPrefixParams
from sglang.srt.mem_cache.cache_init_params import CacheInitParams
from sglang.srt.mem_cache.kv.plan import TREE_TOKEN, TreeSlot
from sglang.srt.mem_cache.memory_pool import MHATokenToKVPool, ReqToTokenPool
from sglang.srt.mem_cache.radix_cache import RadixKey
from sglang.srt.mem_cache.unified_radix_cache import UnifiedRadixCache
from sglang.srt.runtime_context import publish
from sglang.srt.server_args import ServerArgs

from cacheledger.engine.messages import EvictTarget
from sglang_hooks.scheduler.eviction import evict_prefix

SIZE = 4096


def new_cache(page):
    pool = MHATokenToKVPool(SIZE, page, torch.float32, 1, 1, 1, "cpu", False)
    options = {"dtype": torch.float32, "device": "cpu", "kvcache": pool, "need_sort": False}
    allocator = (
        TokenToKVPoolAllocator(SIZE, **options)
        if page == 1
        else PagedTokenToKVPoolAllocator(SIZE, page, **options)
    )
    params = CacheInitParams(
        False, ReqToTokenPool(4, 64, "cpu", False), allocator, page, enable_kv_cache_events=True
    )
    params.tree_slots = (TreeSlot(component="FULL", family=TREE_TOKEN),)
    return UnifiedRadixCache(params)


def trial(seed, page):
    rng, cache = random.Random(seed), new_cache(page)

    def key(pages):
        return RadixKey(array("q", [2**62 + each for each in pages for _ in range(page)]), cache_salt="salt")

    def prefixes(paths):
        return {path[:n] for path in paths for n in range(1, len(path) + 1)}

    paths = [tuple(rng.choices(range(2), k=rng.randint(2, 7))) for _ in range(12)]
    for path in paths:
        cache.insert(
            InsertParams(key=key(path), value=cache.token_to_kv_pool_allocator.alloc(len(path) * page))
        )
    held = rng.sample(paths, seed % 3)
    for path in held:
        cache.inc_lock_ref(cache.match_prefix(MatchPrefixParams(key=key(path))).last_device_node)
    cache.take_events()

    purged = paths[0][: rng.randint(1, len(paths[0]))]
    start = (len(purged) - 1) * page + rng.randrange(page)
    for path in paths:
        if path[: len(purged)] == purged:
            evict_prefix(
                cache, EvictTarget(key(path).token_ids.tobytes(), (None, "salt"), (), start, "purge")
            )

    before = prefixes(paths)
    expected = {each for each in before if each[: len(purged)] != purged} | prefixes(held)
    left = {
        each for each in before if cache.tree_core.match_full_device_prefix(key(each))[0] == len(each) * page
    }
    assert left == expected, (seed, page)
    assert sum(len(event.block_hashes) for event in cache.take_events()) == len(before - left)
    assert cache.protected_size() == len(prefixes(held)) * page
    return len(before - left)


publish(ServerArgs(model_path="dummy", device="cpu"), role="scheduler")
print(type(new_cache(1).tree_core).__name__, sum(trial(seed, page) for seed in range(60) for page in (1, 4)))
