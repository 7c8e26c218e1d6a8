"""Hooks on SGLang's scheduler. They do nothing but on the one rank that speaks for each replica."""

import atexit
from collections.abc import Callable
from functools import partial
from typing import Any

from sglang_hooks.faults import log
from sglang_hooks.hooking import Hook
from sglang_hooks.messages import Started
from sglang_hooks.scheduler.contract import read_contract, tool_call_tokens
from sglang_hooks.scheduler.handoff import Handoff
from sglang_hooks.scheduler.watch import Watch

_SCHEDULER = "sglang.srt.managers.scheduler.Scheduler"
_BATCH = "sglang.srt.managers.schedule_batch.ScheduleBatch"
_RETIRER = "sglang.srt.managers.scheduler_components.request_retirer.RequestRetirer"
_PUBLISHER = "sglang.srt.managers.scheduler_components.kv_events_publisher.SchedulerKvEventsPublisher"


class Back:
    def __init__(self, problems: Callable[[], list[str]]) -> None:
        self._problems = problems
        self._watch: Watch | None = None
        self._handoff: Handoff | None = None

    def hooks(self) -> list[Hook]:
        counted = partial(Hook, on_fault=self.faulted)
        return [
            Hook("sglang.srt.mem_cache.kv_cache_builder.build_kv_cache", overrides=_record_kv_events),
            Hook(f"{_SCHEDULER}.get_init_info", before=self.ready),
            Hook(f"{_SCHEDULER}.release_host_resources", before=self.stopping),
            counted(f"{_BATCH}.prepare_for_extend", after=self.batch_prepared),
            counted(f"{_RETIRER}.release", after=self.ended),
            counted(f"{_RETIRER}.abort_retracted", after=self.ended),
            counted(f"{_RETIRER}.abandon", after=self.ended),
            counted(f"{_PUBLISHER}.publish_kv_events", before=self.tick),
        ]

    def ready(self, scheduler: Any) -> None:
        """SGLang's own start-up probes of the cache are over, and no request has come yet."""
        from sglang.srt.disaggregation.kv_events import select_kv_publisher_dp_rank
        from sglang.srt.runtime_context import get_parallel

        if self._watch or not _speaks_for_replica():
            return
        parallel, cache = get_parallel(), scheduler.tree_cache
        replica = select_kv_publisher_dp_rank(parallel.attn_dp_size, parallel.attn_dp_rank, parallel.dp_rank)
        started = Started(
            replica, read_contract(scheduler), self._problems(), tool_call_tokens(scheduler.tokenizer)
        )
        handoff = self._handoff = Handoff(started, lambda: self._watch.running() if self._watch else [])
        published = scheduler.kv_events_publisher.enable_kv_cache_events
        watch = self._watch = Watch(handoff.send, cache.take_events, published=published)
        # On the instance, so that it holds for whichever class of cache this server was given.
        inserting = Hook(
            "the cache's checkpoint",
            before=lambda req, **_: watch.before_insert(req),
            after=lambda req, **_: watch.after_insert(req),
            on_fault=self.faulted,
        )
        cache.checkpoint = partial(inserting, cache.checkpoint)
        cache.take_events = watch.take_for_operator
        atexit.register(handoff.close)
        log.info("cacheledger: observing replica %d", replica)

    def batch_prepared(self, batch: Any) -> None:
        if self._watch:
            self._watch.batch_prepared(batch.reqs)

    def ended(self, _retirer: Any, req: Any, *_: Any, **__: Any) -> None:
        if self._watch:
            self._watch.ended(req)

    def tick(self, _publisher: Any) -> None:
        if self._watch and self._handoff:
            self._watch.tick()
            self._handoff.pump()

    def stopping(self, _scheduler: Any) -> None:
        if self._watch and self._handoff:
            self._watch.drain()
            self._handoff.close()

    def faulted(self) -> None:
        if self._handoff:
            self._handoff.drop("hook fault")


def _speaks_for_replica() -> bool:
    from sglang.srt.disaggregation.kv_events import is_kv_publisher_rank

    return bool(is_kv_publisher_rank("as if configured"))


def _record_kv_events() -> dict[str, Any]:
    """The cache records its events whether or not the operator publishes them."""
    return {"enable_kv_cache_events": True} if _speaks_for_replica() else {}
