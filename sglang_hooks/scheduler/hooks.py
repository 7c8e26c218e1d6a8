"""Hooks on SGLang's scheduler. One rank speaks for each replica, and all ranks obey its tracker's orders."""

import atexit
import select
from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain
from typing import Any

from cacheledger.engine.faults import log, log_fault
from cacheledger.engine.messages import (
    ControlsAdopted,
    EvictAck,
    EvictCommand,
    RefusalDecided,
    ReplicaStarted,
)
from cacheledger.engine.scheduler.tracker_pipe import TrackerPipe
from sglang_hooks.hook_registry import Hook
from sglang_hooks.rpc import from_rpc_request, is_our_rpc_request, to_rpc_request
from sglang_hooks.scheduler.cache_events import CacheEventTranslator
from sglang_hooks.scheduler.contract import read_contract, tool_call_tokens
from sglang_hooks.scheduler.eviction import evict

_SCHEDULER = "sglang.srt.managers.scheduler.Scheduler"
_BATCH = "sglang.srt.managers.schedule_batch.ScheduleBatch"
_RETIRER = "sglang.srt.managers.scheduler_components.request_retirer.RequestRetirer"
_PUBLISHER = "sglang.srt.managers.scheduler_components.kv_events_publisher.SchedulerKvEventsPublisher"


class SchedulerHooks:
    def __init__(self, problems: Callable[[], list[str]]) -> None:
        self._problems = problems
        self._watch: CacheEventTranslator | None = None
        self._handoff: TrackerPipe | None = None
        self._scheduler: Any = None
        self._replica = 0
        self._wakes_on: int | None = None

    def hooks(self) -> list[Hook]:
        counted = partial(Hook, on_fault=self.faulted)
        return [
            Hook("sglang.srt.mem_cache.kv_cache_builder.build_kv_cache", overrides=_record_kv_events),
            Hook(f"{_SCHEDULER}.get_init_info", before=self.ready),
            Hook(f"{_SCHEDULER}.release_host_resources", before=self.stopping),
            Hook(f"{_SCHEDULER}._poll_timeout_aborts", result=self.add_orders),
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

        if self._scheduler:
            return
        self._scheduler = scheduler
        scheduler._process_input_request = partial(self.received, scheduler._process_input_request)
        if not _is_reporting_rank():
            return
        parallel, cache = get_parallel(), scheduler.tree_cache
        replica = select_kv_publisher_dp_rank(parallel.attn_dp_size, parallel.attn_dp_rank, parallel.dp_rank)
        self._replica = replica
        started = ReplicaStarted(
            replica, read_contract(scheduler), self._problems(), tool_call_tokens(scheduler.tokenizer)
        )
        handoff = self._handoff = TrackerPipe(started, lambda: self._watch.running() if self._watch else [])
        published = scheduler.kv_events_publisher.enable_kv_cache_events
        watch = self._watch = CacheEventTranslator(handoff.send, cache.take_events, published=published)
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
        log.info("cacheledger: recording replica %d", replica)

    def add_orders(self, aborts: list[Any], scheduler: Any) -> list[Any] | None:
        """Each step, SGLang broadcasts what this rank has decided to the ranks that share its cache."""
        if not (self._handoff and self._watch):
            return None
        self._watch.follow_queue(self._live)
        orders = self._handoff.orders()
        if (pipe := self._handoff.orders_pipe) != self._wakes_on:
            _wake_on(scheduler.idle_sleeper, pipe, self._wakes_on)
            self._wakes_on = pipe
        return [*aborts, *map(to_rpc_request, orders)] if orders else None

    def received(self, process: Callable[[Any], None], request: Any) -> None:
        if not is_our_rpc_request(request):
            process(request)
            return
        try:
            message = from_rpc_request(request)
            if isinstance(message, EvictCommand):
                self._obey(message)
            elif self._handoff and self._watch:
                if isinstance(message, ControlsAdopted) and message.purges:
                    self._watch.follow_queue(self._live, afresh=True)
                if not (isinstance(message, RefusalDecided) and self._replica):
                    self._handoff.send(message)
        except Exception as error:
            log_fault("purging or relaying", error)
            self.faulted()

    def _obey(self, order: EvictCommand) -> None:
        scheduler = self._scheduler
        if self._watch:
            self._watch.drain()
        if order.flush and scheduler.is_fully_idle():
            scheduler.flush_cache()
        for leaf in order.leaves:
            evict(scheduler.tree_cache, leaf)
            if self._watch:
                self._watch.drain(cause=leaf.cause)
        if self._watch and self._handoff:
            self._watch.drain()
            self._handoff.send(EvictAck())

    def _live(self) -> Iterable[Any]:
        return chain.from_iterable(self._scheduler.request_lists().values())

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


def _wake_on(sleeper: Any, pipe: int | None, old_pipe: int | None) -> None:
    """Under --sleep-on-idle, an order would otherwise wait a second for each of its parts."""
    if poller := getattr(sleeper, "poller", None):
        if old_pipe is not None:
            poller.unregister(old_pipe)
        if pipe is not None:
            poller.register(pipe, select.POLLIN)


def _is_reporting_rank() -> bool:
    from sglang.srt.disaggregation.kv_events import is_kv_publisher_rank

    return bool(is_kv_publisher_rank("as if configured"))


def _record_kv_events() -> dict[str, Any]:
    """The cache records its events whether or not the operator publishes them."""
    return {"enable_kv_cache_events": True} if _is_reporting_rank() else {}
