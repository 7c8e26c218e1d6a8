"""Proves at start-up that forks hold, by serving made-up requests through SGLang's own look-ups and inserts.

They use a small cache of the live cache's class, in host memory, so the live cache never sees them.
"""

from array import array
from collections.abc import Iterator
from copy import copy
from typing import Any

from cacheledger.engine.request_metadata import FORKS_PARAM, STORE_UNTIL_PARAM
from sglang_hooks.scheduler.cache_keys import CacheKeyHooks
from sglang_hooks.versions import installed_sglang

_PUBLIC, _PROMPT, _OUTPUT = 8, 24, 4
_TOKENS = array("q", range(100, 100 + _PROMPT + _OUTPUT + 1))
"""A prompt, its output, and one more token, since the last token of a prompt is never looked up."""
_WHOLE = _PROMPT + _OUTPUT
_PUBLIC_SALT, _OUTPUT_SALT, _OWNER, _STRANGER = (number << 40 for number in range(1, 5))


def empty_cache(cache_class: type, tokens: int = 256, page_size: int = 1, **params: Any) -> Any:
    """A cache whose slots have no KV behind them."""
    import torch
    from sglang.srt.mem_cache.allocator import PagedTokenToKVPoolAllocator, TokenToKVPoolAllocator
    from sglang.srt.mem_cache.cache_init_params import CacheInitParams
    from sglang.srt.mem_cache.memory_pool import ReqToTokenPool

    options = {"dtype": torch.float32, "device": "cpu", "kvcache": None, "need_sort": False}
    allocator = (
        TokenToKVPoolAllocator(tokens, **options)
        if page_size == 1
        else PagedTokenToKVPoolAllocator(tokens, page_size, **options)
    )
    rows = ReqToTokenPool(4, tokens, "cpu", False)
    params |= installed_sglang().full_attention_tree()
    return cache_class(CacheInitParams(False, rows, allocator, page_size, **params))


def find_fork_problems(scheduler: Any, keys: CacheKeyHooks) -> list[str]:
    """One sentence for each way in which the fork failed. `keys` must not be active yet."""
    live = scheduler.tree_cache
    window = {"sliding_window_size": _WHOLE} if live.supports_swa() else {}
    problems: list[str] = []
    try:
        for trial in (_try_scopes, _try_limits):
            keys.activate(cache := empty_cache(type(live), **window))
            problems += trial(cache)
        if scheduler.enable_hicache_storage:
            keys.activate(cache := empty_cache(type(live), **window))
            problems += _try_prefetch(scheduler, cache)
    except Exception as error:
        problems.append(f"the fork could not be tried on {type(live).__name__}: {error!r}")
    finally:
        keys.deactivate()
    return problems


def _try_scopes(cache: Any) -> Iterator[str]:
    from sglang.srt.mem_cache.common import checkpoint_kv_cache

    writer = _request(_OWNER, _PROMPT)
    _compute(cache, writer)
    checkpoint_kv_cache(writer, cache)
    yield from _compare_scopes(cache, "a running request", _PROMPT)
    _finish(cache, writer)
    yield from _compare_scopes(cache, "a finished request", _WHOLE)
    if not {*writer.origin_input_ids, *writer.full_untruncated_fill_ids} <= set(_TOKENS):
        yield "forking a key changed the model's input"


def _compare_scopes(cache: Any, writer: str, stored: int) -> Iterator[str]:
    own, other = (_cached_tokens(cache, salt) for salt in (_OWNER, _STRANGER))
    if own != stored:
        yield f"look-up and insert keys differ: its own scope found {own} of the {stored} tokens of {writer}"
    if other != _PUBLIC:
        yield f"the fork does not hold: another scope found {other} tokens of {writer}, not {_PUBLIC}"


def _try_limits(cache: Any) -> Iterator[str]:
    for name, req, limit in (
        ("a request with no decision", _request(None, _PROMPT), 0),
        ("a request that may store only its start", _request(_OWNER, _PROMPT, _PUBLIC), _PUBLIC),
    ):
        _compute(cache, req)
        _finish(cache, req)
        allocator = cache.token_to_kv_pool_allocator
        if (held := allocator.size - allocator.available_size()) > limit:
            yield f"{name} left {held} tokens in the cache, past its limit of {limit}"


def _try_prefetch(scheduler: Any, cache: Any) -> Iterator[str]:
    """Storage is written under the tree's own keys, so it must be read under them too."""
    from sglang.srt.mem_cache.radix_cache import RadixKey

    asked = []
    cache.prefetch_from_storage = lambda _, __, tokens, *___, **____: asked.append(tokens)
    stand_in, req = copy(scheduler), _request(_OWNER, len(_TOKENS))
    stand_in.tree_cache = cache
    stand_in._prefetch_kvcache(req)
    if asked != [RadixKey.from_req(req, _TOKENS[:_WHOLE]).token_ids]:
        yield "the storage tier is not read under the forked key"


def _request(scope_salt: int | None, length: int, store_until: int | None = None) -> Any:
    from sglang.srt.sampling.sampling_params import SamplingParams

    sampling = SamplingParams(max_new_tokens=_OUTPUT + 1)
    if scope_salt:
        forks = [0, _PUBLIC_SALT, _PUBLIC, scope_salt, _PROMPT, _OUTPUT_SALT]
        sampling.custom_params = {FORKS_PARAM: forks, STORE_UNTIL_PARAM: store_until}
    request_class, _ = installed_sglang().request_classes()
    return request_class("cacheledger-self-check", "", _TOKENS[:length], sampling)


def _cached_tokens(cache: Any, scope_salt: int) -> int:
    req = _request(scope_salt, len(_TOKENS))
    req.init_next_round_input(cache)
    return int(req.prefix_len)


def _compute(cache: Any, req: Any) -> None:
    """Looks the request up and gives it slots, as a prefill would. It must find nothing."""
    req.init_next_round_input(cache)
    req.lock = cache.lock(req.last_node)
    cache.req_to_token_pool.alloc([req])
    _allocate(cache, req, 0, _PROMPT)
    req.extend_end = _PROMPT


def _finish(cache: Any, req: Any) -> None:
    from sglang.srt.mem_cache.common import release_kv_cache

    req.output_ids.extend(_TOKENS[_PROMPT:])
    _allocate(cache, req, _PROMPT, _WHOLE)
    _, length_reached = installed_sglang().request_classes()
    req.finished_reason = length_reached(_OUTPUT + 1)
    release_kv_cache(req, cache, checkpoint=True)


def _allocate(cache: Any, req: Any, start: int, end: int) -> None:
    slots = cache.token_to_kv_pool_allocator.alloc(end - start)
    cache.req_to_token_pool.req_to_token[req.kv.req_pool_idx, start:end] = slots
    req.kv.kv_allocated_len = req.kv.kv_committed_len = end
