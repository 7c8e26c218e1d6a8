"""Applies each request's decision to SGLang's cache keys, on every rank.

Nothing here reads a clock, a policy or chance, so ranks that see the same requests build the same keys.
SGLang makes a request's keys in two places, and every look-up, insert and ranking goes through them.
"""

from array import array
from collections.abc import Callable
from functools import partial
from hashlib import blake2b
from typing import Any, NamedTuple

from cacheledger.core.enforcement.ruling import fork_value
from cacheledger.engine.faults import log, log_fault, refuse_to_start
from cacheledger.engine.request_metadata import FORKS_PARAM, STORE_UNTIL_PARAM
from sglang_hooks.hook_registry import Hook


class ForkPlan(NamedTuple):
    """One request's forks. `store_until` is the position from which it may neither match nor store."""

    forks: list[tuple[int, int]]
    store_until: int | None

    def fork(self, tokens: "array[int]") -> "array[int]":
        """A copy: `tokens` may be the model's input."""
        forked = tokens[:]
        for position, salt in self.forks:
            if position < len(forked):
                forked[position] = fork_value(salt, forked[position])
        return forked


class CacheKeyHooks:
    def __init__(self) -> None:
        self._armed = False
        self._stores_in_part = False

    def hooks(self) -> list[Hook]:
        return [
            Hook("sglang.srt.managers.scheduler.Scheduler.run_event_loop", around=self.serving),
            Hook("sglang.srt.mem_cache.common._req_radix_key", around=self.look_up_key),
            Hook("sglang.srt.mem_cache.radix_cache.RadixKey.from_req", around=self.insert_key),
        ]

    def serving(self, original: Callable[..., Any], scheduler: Any, *args: Any, **kwargs: Any) -> Any:
        if getattr(scheduler.tree_cache, "uocr_doc_reuse", None) is not None:
            refuse_to_start("this model's document reuse finds cached state by a path of its own")
        self.arm(scheduler.tree_cache)
        log.info("cacheledger: enforcing on this rank")
        return original(scheduler, *args, **kwargs)

    def arm(self, cache: Any) -> None:
        """Until now, the only keys were those of SGLang's own start-up probes."""
        # Recurrent and sliding-window state is kept for where a request ended, and cannot be cut short.
        self._stores_in_part = not (cache.supports_mamba() or cache.supports_swa())
        cache.checkpoint = partial(self._checkpoint, cache.checkpoint)
        self._armed = True

    def look_up_key(
        self, original: Callable[..., Any], cache: Any, req: Any, *args: Any, **kwargs: Any
    ) -> Any:
        key = original(cache, req, *args, **kwargs)
        if self._armed:
            plan = self._plan(req)
            key.token_ids = plan.fork(key.token_ids)
            if (until := plan.store_until) is not None:
                key.limit = until if key.limit is None else min(key.limit, until)
        return key

    def insert_key(self, original: Callable[..., Any], cls: type, req: Any, *args: Any, **kwargs: Any) -> Any:
        key = original(cls, req, *args, **kwargs)
        if self._armed:
            key.token_ids = self._plan(req).fork(key.token_ids)
        return key

    def _checkpoint(self, original: Callable[..., Any], req: Any, *, up_to: int, **kwargs: Any) -> None:
        until = self._plan(req).store_until
        if not req.skip_radix_cache_insert:
            original(req, up_to=up_to if until is None else min(up_to, until), **kwargs)

    def _plan(self, req: Any) -> ForkPlan:
        """A request with no decision, or with one that cannot be applied, matches and stores nothing."""
        plan: ForkPlan | None = getattr(req, "cacheledger_plan", None)
        if plan is None:
            try:
                plan = _read_plan(req)
            except Exception as error:
                log_fault("reading a request's decision", error)
                plan = _isolated_plan(req)
            req.cacheledger_plan = plan
            if plan.store_until == 0 or (plan.store_until is not None and not self._stores_in_part):
                req.skip_radix_cache_insert = True
        return plan


def _read_plan(req: Any) -> ForkPlan:
    """Checked here, once, so that applying it cannot fail in the middle of an insert."""
    params = req.sampling_params.custom_params or {}
    flat = array("Q", params.get(FORKS_PARAM) or ())
    if not flat or flat[0] != 0:
        return _isolated_plan(req)
    until = params[STORE_UNTIL_PARAM]
    return ForkPlan(
        list(zip(flat[::2], flat[1::2], strict=True)), None if until is None else max(0, int(until))
    )


def _isolated_plan(req: Any) -> ForkPlan:
    """Forked too, since even the queue's order must not show that two such requests begin alike."""
    return ForkPlan([(0, int.from_bytes(blake2b(repr(req.rid).encode(), digest_size=7).digest()))], 0)
