"""Hooks on SGLang's scheduler. One rank reports for each replica, and every rank runs its evict commands."""

import select
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from cacheledger.core.events import EvictionCause
from cacheledger.engine.faults import log_fault
from cacheledger.engine.hooks import Hook
from cacheledger.engine.messages import EvictCommand, EvictTarget
from cacheledger.engine.scheduler.evict_commands import run_evict_command
from cacheledger.engine.scheduler.reporter import ReplicaReporter, start_reporting
from cacheledger.engine.scheduler.tracker_pipe import TrackerPipe
from sglang_hooks.rpc import from_rpc_request, is_our_rpc_request, to_rpc_request
from sglang_hooks.scheduler.cache_changes import ChangeSource
from sglang_hooks.scheduler.cache_events import CacheEventTranslator, waiting_requests
from sglang_hooks.scheduler.contract import describe_replica
from sglang_hooks.scheduler.eviction import evict_prefix
from sglang_hooks.scheduler.kv_events import KvEventReader, needs_kv_events
from sglang_hooks.scheduler.tree_changes import TreeWatcher
from sglang_hooks.versions import installed_sglang

_SCHEDULER = "sglang.srt.managers.scheduler.Scheduler"
_BATCH = "sglang.srt.managers.schedule_batch.ScheduleBatch"
_RECEIVER = "sglang.srt.managers.scheduler_components.request_receiver.SchedulerRequestReceiver"
_PUBLISHER = "sglang.srt.managers.scheduler_components.kv_events_publisher.SchedulerKvEventsPublisher"


class _ReportingRank(NamedTuple):
    """What only the rank that reports for its replica has."""

    pipe: TrackerPipe
    reporter: ReplicaReporter
    translator: CacheEventTranslator


class SchedulerHooks:
    """Also the `EvictableCache` on which evict commands run."""

    def __init__(self, find_problems: Callable[[], list[str]]) -> None:
        self._find_problems = find_problems
        self._scheduler: Any = None
        self._reporting: _ReportingRank | None = None
        self._polled_pipe: int | None = None
        self._reads_kv_events = False

    def hooks(self) -> list[Hook]:
        counted = partial(Hook, on_fault=self._count_fault)
        return [
            Hook(
                "sglang.srt.mem_cache.registry.create_tree_cache",
                before=self._before_cache_is_built,
                at_startup=True,
            ),
            Hook(f"{_SCHEDULER}.get_init_info", before=self._on_ready, at_startup=True),
            Hook(f"{_SCHEDULER}.release_host_resources", before=self._on_stop),
            Hook(f"{_RECEIVER}._broadcast_reqs_across_ranks", before=self._add_evict_commands),
            Hook(f"{_SCHEDULER}.handle_rpc_request", around=self._handle_rpc),
            counted(f"{_BATCH}.prepare_for_extend", after=self._on_batch_prepared),
            *installed_sglang().request_end_hooks(self._on_request_ended, self._count_fault),
            counted(f"{_PUBLISHER}.publish_kv_events", before=self._on_step),
        ]

    def evict(self, target: EvictTarget) -> None:
        evict_prefix(self._scheduler.tree_cache, target)

    def flush_if_idle(self) -> None:
        if self._scheduler.is_fully_idle():
            self._scheduler.flush_cache()

    def report_events(self, cause: EvictionCause) -> None:
        if self._reporting:
            self._reporting.translator.drain(cause=cause)

    def _before_cache_is_built(self, build: Any) -> None:
        """Turns KV events on where we need them, whether or not the operator publishes them."""
        self._reads_kv_events = _is_reporting_rank() and needs_kv_events(build)
        build.params.enable_kv_cache_events |= self._reads_kv_events

    def _on_ready(self, scheduler: Any) -> None:
        """Runs after SGLang's own start-up probes of the cache, and before the first request."""
        if self._scheduler:
            return
        self._scheduler = scheduler
        if _is_reporting_rank():
            self._start_reporting(scheduler)

    def _start_reporting(self, scheduler: Any) -> None:
        from sglang.srt.disaggregation.kv_events import select_kv_publisher_dp_rank
        from sglang.srt.runtime_context import get_parallel

        parallel, cache = get_parallel(), scheduler.tree_cache
        replica = select_kv_publisher_dp_rank(parallel.attn_dp_size, parallel.attn_dp_rank, parallel.dp_rank)
        started = describe_replica(scheduler, replica, self._find_problems())
        pipe, reporter = start_reporting(started, partial(waiting_requests, scheduler))
        translator = CacheEventTranslator(reporter, self._follow_cache(scheduler))
        self._reporting = _ReportingRank(pipe, reporter, translator)
        # Hooked on the instance, so that it works for whichever class of cache this server was given.
        insert_hook = Hook(
            "the cache's checkpoint",
            before=translator.before_insert,
            after=translator.after_insert,
            on_fault=self._count_fault,
        )
        cache.checkpoint = partial(insert_hook, cache.checkpoint)

    def _follow_cache(self, scheduler: Any) -> ChangeSource:
        cache = scheduler.tree_cache
        if not self._reads_kv_events:
            return TreeWatcher(cache, self._count_fault)
        reader = KvEventReader(
            cache.take_events, published=scheduler.kv_events_publisher.enable_kv_cache_events
        )
        cache.take_events = reader.take_for_operator
        return reader

    def _add_evict_commands(
        self, _receiver: Any, _received: Any, local_reqs: list[Any] | None = None
    ) -> None:
        """Adds them to the list that SGLang is about to broadcast to the ranks that share this cache.

        On a step that --scheduler-recv-interval skips there is no broadcast, and they wait in the pipe.
        """
        if not self._reporting or local_reqs is None:
            return
        pipe, reporter, _ = self._reporting
        reporter.report_dequeued()
        commands = pipe.read_commands()
        if pipe.command_pipe != self._polled_pipe:
            _wake_on(self._scheduler.idle_sleeper, pipe.command_pipe, self._polled_pipe)
            self._polled_pipe = pipe.command_pipe
        local_reqs.extend(map(to_rpc_request, commands))

    def _handle_rpc(self, original: Callable[..., Any], scheduler: Any, request: Any) -> Any:
        """Ours get no reply, since nothing waits for one."""
        if not is_our_rpc_request(request):
            return original(scheduler, request)
        reporter = self._reporting.reporter if self._reporting else None
        try:
            message = from_rpc_request(request)
            if isinstance(message, EvictCommand):
                run_evict_command(message, self, reporter)
            elif reporter:
                reporter.forward(message)
        except Exception as error:
            log_fault("purging or relaying", error)
            self._count_fault()
        return None

    def _on_batch_prepared(self, batch: Any) -> None:
        if self._reporting:
            self._reporting.translator.on_batch_prepared(batch.reqs)

    def _on_request_ended(self, req: Any) -> None:
        if self._reporting:
            self._reporting.translator.on_request_ended(req)

    def _on_step(self, _publisher: Any) -> None:
        if self._reporting:
            self._reporting.translator.drain()
            self._reporting.reporter.keep_alive()
            self._reporting.pipe.pump()

    def _on_stop(self, _scheduler: Any) -> None:
        if self._reporting:
            self._reporting.translator.drain()
            self._reporting.pipe.close()

    def _count_fault(self) -> None:
        if self._reporting:
            self._reporting.pipe.count_lost("hook fault")


def _wake_on(sleeper: Any, pipe: int | None, old_pipe: int | None) -> None:
    """Makes the pipe wake an idle scheduler. Under --sleep-on-idle, each command would wait a second."""
    if poller := getattr(sleeper, "poller", None):
        if old_pipe is not None:
            poller.unregister(old_pipe)
        if pipe is not None:
            poller.register(pipe, select.POLLIN)


def _is_reporting_rank() -> bool:
    from sglang.srt.disaggregation.kv_events import is_kv_publisher_rank

    return bool(is_kv_publisher_rank("as if configured"))
