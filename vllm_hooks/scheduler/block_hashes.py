"""Applies each request's forks to vLLM's block hashes, and keeps what must not be stored out of the cache.

A fork joins the extra keys of the block that holds its position. Each hash covers the one before it, so every
later block differs too. The hashes are made on the engine core's input thread.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from cacheledger.engine.hooks import Hook
from cacheledger.engine.request_metadata import FORKS_PARAM, STORE_UNTIL_PARAM
from cacheledger.engine.scheduler.fork_plan import ForkPlan, read_fork_plan
from vllm_hooks.hints import attach_params, read_params

_FORK_KEY = "cacheledger"
_ExtraKeys = tuple[tuple[Any, ...] | None, int]


def block_hash_hooks() -> list[Hook]:
    return [
        Hook("vllm.v1.core.kv_cache_utils:generate_block_hash_extra_keys", around=_add_forks),
        Hook("vllm.v1.core.block_pool:BlockPool.generate_event_extra_keys", around=_hide_forks),
        Hook("vllm.v1.request:Request.__init__", around=_ignore_given_hashes),
        Hook("vllm.v1.core.sched.scheduler:Scheduler.add_request", around=_limit_offloading),
    ]


def limit_stores(manager: Any) -> None:
    """Call it once for a KVCacheManager. Look-ups need no limit, since the fork there is unique."""
    coordinator, lookahead = manager.coordinator, manager.block_pool.num_hash_lookahead_tokens
    cache_blocks = coordinator.cache_blocks

    def cache_permitted_blocks(request: Any, num_computed_tokens: int) -> None:
        if (until := fork_plan(request).store_until) is not None:
            num_computed_tokens = min(num_computed_tokens, max(until - lookahead, 0))
        cache_blocks(request, num_computed_tokens)

    coordinator.cache_blocks = cache_permitted_blocks


def fork_plan(request: Any) -> ForkPlan:
    """The request's plan, read once."""
    try:
        plan: ForkPlan = request.cacheledger_plan
    except AttributeError:
        plan = request.cacheledger_plan = read_fork_plan(read_params(request), request.request_id)
    return plan


def find_fork_problems(hasher: Callable[[Any], list[bytes]], block_size: int) -> list[str]:
    """Hashes one prompt under forks that agree, and under forks that differ inside its third block."""
    from vllm import SamplingParams
    from vllm.v1.request import Request

    def hashes(salt: int) -> list[bytes]:
        hinted = SimpleNamespace(kv_hints=None, request_id="self-check")
        attach_params(hinted, {FORKS_PARAM: [0, 1, 3 * block_size - 1, salt], STORE_UNTIL_PARAM: None})
        tokens, params = [1] * 5 * block_size, SamplingParams(max_tokens=1)
        request = Request("self-check", tokens, params, None, block_hasher=hasher, kv_hints=hinted.kv_hints)
        return list(request.block_hashes)

    first, again, other = hashes(2), hashes(2), hashes(3)
    if first != again or len(first) < 4 or first[0] != other[0]:
        return ["requests that may share a prefix get different block hashes"]
    if set(first[2:]) & set(other):
        return ["requests that must be kept apart get the same block hashes"]
    return []


def _add_forks(
    original: Callable[..., _ExtraKeys], request: Any, start: int, end: int, media: int
) -> _ExtraKeys:
    keys, media = original(request, start, end, media)
    for position, salt in fork_plan(request).forks:
        if start <= position < end:
            keys = (*(keys or ()), (_FORK_KEY, position - start, salt))
    return keys, media


def _hide_forks(original: Callable[..., _ExtraKeys], *args: Any) -> _ExtraKeys:
    """vLLM publishes each block's extra keys in its KV events."""
    keys, media = original(*args)
    return tuple(key for key in keys or () if key[0] != _FORK_KEY) or None, media


def _ignore_given_hashes(original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    """The HTTP process refuses such a request. One that comes by another way is hashed again."""
    original(*args, **kwargs | {"block_hashes": None})


def _limit_offloading(original: Callable[..., None], scheduler: Any, request: Any) -> None:
    if scheduler.connector is not None and (until := fork_plan(request).store_until) is not None:
        params = request.kv_transfer_params or {}
        asked = params.get("max_offload_tokens")
        limit = max(until - scheduler.vllm_config.num_hash_lookahead_tokens, 0)
        if type(asked) is int and 0 <= asked < limit:
            limit = asked
        request.kv_transfer_params = params | {"max_offload_tokens": limit}
    original(scheduler, request)
