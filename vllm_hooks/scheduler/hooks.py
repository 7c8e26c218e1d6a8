"""Hooks on vLLM's engine core. One scheduler serves all of a replica's ranks, and reports for them."""

import select
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from cacheledger.engine.hooks import Hook
from cacheledger.engine.messages import EvictCommand, decode_messages
from cacheledger.engine.scheduler.evict_commands import run_evict_command
from cacheledger.engine.scheduler.reporter import ReplicaReporter, start_reporting
from cacheledger.engine.scheduler.tracker_pipe import TrackerPipe
from cacheledger.engine.settings import EngineSettings
from vllm_hooks import core_calls
from vllm_hooks.scheduler.block_hashes import limit_stores
from vllm_hooks.scheduler.contract import describe_replica
from vllm_hooks.scheduler.request_watcher import RequestWatcher, waiting_requests
from vllm_hooks.scheduler.startup_checks import StartupChecks

_SCHEDULER = "vllm.v1.core.sched.scheduler:Scheduler"
_CORE = "vllm.v1.engine.core:EngineCoreProc"
_WAKE_EVERY_S = 0.5


class _WatchedScheduler(NamedTuple):
    pipe: TrackerPipe
    reporter: ReplicaReporter
    requests: RequestWatcher


class EngineCoreHooks:
    def __init__(self, settings: EngineSettings, checks: StartupChecks) -> None:
        self._settings, self._checks = settings, checks
        self._watched: _WatchedScheduler | None = None
        self._is_waking = False
        self._woken = threading.Event()

    def hooks(self) -> list[Hook]:
        return [
            Hook(f"{_SCHEDULER}.__init__", after=self._on_scheduler_built, at_startup=True),
            Hook(f"{_SCHEDULER}.shutdown", before=self._on_stop),
            Hook(f"{_CORE}._process_input_queue", before=self._on_step, at_startup=True),
            Hook(f"{_CORE}._handle_client_request", before=self._on_input, on_fault=self._count_fault),
        ]

    def _on_scheduler_built(self, scheduler: Any, *_: Any, **__: Any) -> None:
        self._checks.check_scheduler(scheduler)
        if self._settings.mode == "enforce":
            limit_stores(scheduler.kv_cache_manager)
        started = describe_replica(scheduler, self._settings.mode, self._checks.problems)
        pipe, reporter = start_reporting(started, partial(waiting_requests, scheduler))
        self._watched = _WatchedScheduler(
            pipe, reporter, RequestWatcher(scheduler, reporter, self._count_fault)
        )

    def _on_step(self, core: Any) -> None:
        """Before the core first reads its input, it gains our methods, and a thread that wakes it for us."""
        if self._is_waking or self._watched is None:
            return
        self._is_waking = True
        from vllm.v1.engine import EngineCoreRequestType

        pipe, reporter, requests = self._watched
        setattr(core, core_calls.MODE, lambda: self._settings.mode)
        setattr(core, core_calls.RELAY, partial(_relay, reporter))
        setattr(core, core_calls.STOPPED, requests.on_stopped)
        wake = partial(core.input_queue.put_nowait, (EngineCoreRequestType.WAKEUP, self))
        threading.Thread(
            target=self._keep_waking, args=(pipe, wake), name="cacheledger-wake", daemon=True
        ).start()

    def _keep_waking(self, pipe: TrackerPipe, wake: Callable[[], object]) -> None:
        """An idle core sleeps on its input queue, and would never see the tracker's evict commands."""
        while True:
            commands = select.poll()
            with suppress(TypeError, OSError):  # The pipe is gone while a tracker is being restarted.
                commands.register(pipe.command_pipe, select.POLLIN)  # type: ignore[arg-type]
            commands.poll(_WAKE_EVERY_S * 1000)
            self._woken.clear()
            wake()
            self._woken.wait()

    def _on_input(self, _core: Any, _kind: Any, request: Any) -> None:
        if request is not self or self._watched is None:
            return
        pipe, reporter, requests = self._watched
        try:
            requests.finish_aborted()
            requests.report_events("pressure")
            reporter.report_dequeued()
            reporter.keep_alive()
            pipe.pump()
            for command in pipe.read_commands():
                if isinstance(command, EvictCommand):
                    run_evict_command(command, requests, reporter)
        finally:
            self._woken.set()

    def _on_stop(self, _scheduler: Any) -> None:
        if self._watched:
            self._watched.requests.finish_aborted(without_waiting=True)
            self._watched.pipe.close()

    def _count_fault(self) -> None:
        if self._watched:
            self._watched.pipe.count_lost("hook fault")


def _relay(reporter: ReplicaReporter, data: bytes, recorder: int) -> None:
    reporter.forward(next(decode_messages(bytearray(data))), recorder)
