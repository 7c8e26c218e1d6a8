"""Applies each request's forks to SGLang's cache keys, on every rank.

SGLang builds a request's keys in two places, and every look-up, insert and ranking goes through them. A
storage tier is written under the tree's keys, but is read by the request's tokens, so those are forked too.
"""

from array import array
from collections.abc import Callable
from functools import partial
from typing import Any

from cacheledger.core.enforcement.ruling import apply_forks
from cacheledger.engine.faults import log, refuse_to_start
from cacheledger.engine.hooks import Hook
from cacheledger.engine.scheduler.fork_plan import ForkPlan, read_fork_plan
from sglang_hooks.versions import installed_sglang

_SCHEDULER = "sglang.srt.managers.scheduler.Scheduler"


class CacheKeyHooks:
    def __init__(self) -> None:
        self._active = False
        self._can_store_prefix = False

    def hooks(self) -> list[Hook]:
        return [
            Hook(f"{_SCHEDULER}.run_event_loop", around=self._run_event_loop),
            Hook("sglang.srt.mem_cache.common._req_radix_key", around=self.look_up_key),
            Hook("sglang.srt.mem_cache.radix_cache.RadixKey.from_req", around=self.insert_key),
            Hook(f"{_SCHEDULER}._prefetch_kvcache", around=self._prefetch),
            *installed_sglang().insert_key_hooks(),
        ]

    def activate(self, cache: Any) -> None:
        """Starts forking keys. The only keys before this are those of SGLang's own start-up probes."""
        # Recurrent and sliding-window state is kept for where a request ended, and cannot be cut short.
        self._can_store_prefix = not (cache.supports_mamba() or cache.supports_swa())
        cache.checkpoint = partial(self._checkpoint, cache.checkpoint)
        self._active = True

    def deactivate(self) -> None:
        self._active = False

    def look_up_key(
        self, original: Callable[..., Any], cache: Any, req: Any, *args: Any, **kwargs: Any
    ) -> Any:
        key = original(cache, req, *args, **kwargs)
        if self._active:
            plan = self._plan(req)
            key.token_ids = apply_forks(key.token_ids, plan.forks)
            key.limit = plan.store_until if key.limit is None else plan.limit(key.limit)
        return key

    def insert_key(self, original: Callable[..., Any], cls: type, req: Any, *args: Any, **kwargs: Any) -> Any:
        key = original(cls, req, *args, **kwargs)
        if self._active:
            key.token_ids = apply_forks(key.token_ids, self._plan(req).forks)
        return key

    def _run_event_loop(self, original: Callable[..., Any], scheduler: Any, *args: Any, **kwargs: Any) -> Any:
        if getattr(scheduler.tree_cache, "uocr_doc_reuse", None) is not None:
            refuse_to_start("this model's document reuse finds cached state by a path of its own")
        self.activate(scheduler.tree_cache)
        log.info("cacheledger: enforcing on this rank")
        return original(scheduler, *args, **kwargs)

    def _checkpoint(self, original: Callable[..., Any], req: Any, *, up_to: int, **kwargs: Any) -> None:
        plan = self._plan(req)
        if not req.skip_radix_cache_insert:
            original(req, up_to=plan.limit(up_to), **kwargs)

    def _prefetch(
        self, original: Callable[..., Any], scheduler: Any, req: Any, *args: Any, **kwargs: Any
    ) -> Any:
        if not scheduler.enable_hicache_storage:
            return original(scheduler, req, *args, **kwargs)
        cache = scheduler.tree_cache
        read = cache.prefetch_from_storage  # It is not told whose request it reads for.
        cache.prefetch_from_storage = partial(_read_forked, read, self._plan(req))
        try:
            return original(scheduler, req, *args, **kwargs)
        finally:
            cache.prefetch_from_storage = read

    def _plan(self, req: Any) -> ForkPlan:
        """The request's plan, read once. That also marks a request that may store nothing."""
        plan: ForkPlan | None = getattr(req, "cacheledger_plan", None)
        if plan is None:
            params = getattr(getattr(req, "sampling_params", None), "custom_params", None)
            plan = req.cacheledger_plan = read_fork_plan(params, req.rid)
            if plan.store_until == 0 or (plan.store_until is not None and not self._can_store_prefix):
                req.skip_radix_cache_insert = True
        return plan


def _read_forked(
    read: Callable[..., Any],
    plan: ForkPlan,
    handle: Any,
    anchor: Any,
    tokens: "array[int]",
    *args: Any,
    matched_prefix_tokens: "array[int]",
    **kwargs: Any,
) -> Any:
    """`tokens` follow the prefix that the request has matched in memory."""
    start = len(matched_prefix_tokens)
    allowed = max(0, plan.limit(start + len(tokens)) - start)
    forked = apply_forks(tokens[:allowed], plan.forks, start)
    matched = apply_forks(matched_prefix_tokens, plan.forks)
    return read(handle, anchor, forked, *args, matched_prefix_tokens=matched, **kwargs)
