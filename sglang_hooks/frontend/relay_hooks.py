"""Tells the trackers what only the HTTP process knows, by way of SGLang's own socket to its schedulers."""

import asyncio
import os
from typing import Any

from cacheledger.clock import now_ms
from cacheledger.core.controls import Controls
from cacheledger.core.events import DecisionEvent
from cacheledger.engine.faults import log_fault
from cacheledger.engine.messages import ControlsAdopted, RefusalDecided
from sglang_hooks.hook_registry import Hook
from sglang_hooks.rpc import to_rpc_request

_MANAGER = "sglang.srt.managers.tokenizer_manager.TokenizerManager"
_SERVING = "sglang.srt.entrypoints.openai.serving_base.OpenAIServingBase"


class RelayHooks:
    """Its word queues behind the requests already sent, and wakes an idle scheduler. No call blocks."""

    def __init__(self) -> None:
        self._manager: Any = None
        self._loop: asyncio.AbstractEventLoop | None = None
        self._latest: Controls | None = None
        self._sent: int | None = None

    def hooks(self) -> list[Hook]:
        """A server builds its routes in its event loop, before any request. An offline engine has none."""
        return [
            Hook(f"{_SERVING}.__init__", after=lambda serving, *_, **__: self._serving_built(serving)),
            Hook(f"{_MANAGER}.auto_create_handle_loop", after=self._loop_made),
        ]

    def adopted(self, controls: Controls) -> None:
        """Call from any thread, once new requests are decided under these controls."""
        self._latest = controls
        if self._loop and not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._send_latest)

    def refused(self, decision: DecisionEvent) -> None:
        """The tracker gives the request its handle."""
        if self._loop:
            self._loop.call_soon_threadsafe(self._send, RefusalDecided(decision))

    def _serving_built(self, serving: Any) -> None:
        self._attach(serving.tokenizer_manager, asyncio._get_running_loop())

    def _loop_made(self, manager: Any) -> None:
        self._attach(manager, manager.event_loop)

    def _attach(self, manager: Any, loop: asyncio.AbstractEventLoop | None) -> None:
        if self._loop is None and loop is not None:
            self._manager, self._loop = manager, loop
            loop.call_soon_threadsafe(self._send_latest)

    def _send_latest(self) -> None:
        from sglang.srt.runtime_context import get_serving

        if (controls := self._latest) and controls.version != self._sent:
            self._sent = controls.version
            workers = get_serving().tokenizer_worker_num
            self._send(ControlsAdopted(now_ms(), controls.version, controls.purges, os.getpid(), workers))

    def _send(self, message: ControlsAdopted | RefusalDecided) -> None:
        try:
            self._manager._dispatch_to_scheduler(to_rpc_request(message))
        except Exception as error:
            log_fault("relaying to the schedulers", error)
