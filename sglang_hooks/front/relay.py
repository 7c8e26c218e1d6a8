"""Tells the trackers what only the HTTP process knows, by way of SGLang's own socket to its schedulers."""

import asyncio
import os
from typing import Any

from ledger.clock import now_ms
from ledger.core.controls import Controls
from ledger.core.events import Decision
from sglang_hooks.faults import report
from sglang_hooks.hooking import Hook
from sglang_hooks.messages import Adopted, Refused
from sglang_hooks.parcels import wrap

_MANAGER = "sglang.srt.managers.tokenizer_manager.TokenizerManager"
_SERVING = "sglang.srt.entrypoints.openai.serving_base.OpenAIServingBase"


class Relay:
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

    def refused(self, decision: Decision) -> None:
        """The tracker gives the request its handle."""
        if self._loop:
            self._loop.call_soon_threadsafe(self._send, Refused(decision))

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
            self._send(Adopted(now_ms(), controls.version, controls.purges, os.getpid(), workers))

    def _send(self, message: Adopted | Refused) -> None:
        try:
            self._manager._dispatch_to_scheduler(wrap(message))
        except Exception as error:
            report("relaying to the schedulers", error)
