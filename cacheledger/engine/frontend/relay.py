"""Tells the trackers what only the HTTP process knows: the controls that it adopted, and its refusals."""

import asyncio
import os
from collections.abc import Callable

from cacheledger.clock import Clock
from cacheledger.core.controls import Controls, ControlsStatus
from cacheledger.core.events import DecisionEvent
from cacheledger.engine.faults import log_fault
from cacheledger.engine.messages import ControlsAdopted, PipeMessage, RefusalDecided


class TrackerRelay:
    """Sends messages over the engine's own channel to its schedulers, which forward them. No call blocks.

    A message therefore arrives after the requests that were sent before it, and wakes an idle scheduler.
    """

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._loop: asyncio.AbstractEventLoop | None = None
        self._send_to_schedulers: Callable[[PipeMessage], object] = lambda _: None
        self._http_workers = 1
        self._latest: tuple[Controls, ControlsStatus] | None = None
        self._sent: tuple[int, ControlsStatus] | None = None

    def connect(
        self, loop: asyncio.AbstractEventLoop, send: Callable[[PipeMessage], object], http_workers: int
    ) -> None:
        """Sends the latest controls, and all later messages, with `send` in `loop`. Repeats are ignored."""
        if self._loop is None:
            self._send_to_schedulers, self._http_workers = send, http_workers
            self._loop = loop
            loop.call_soon_threadsafe(self._send_latest_controls)

    def send_controls(self, controls: Controls, status: ControlsStatus) -> None:
        """Call it from any thread, once new requests are being decided under these controls."""
        if self._latest == (controls, status):
            return
        self._latest = controls, status
        if self._loop and not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self._send_latest_controls)

    def send_refusal(self, decision: DecisionEvent) -> None:
        """Has a tracker record a refused request, and assign its handle."""
        if self._loop:
            self._loop.call_soon_threadsafe(self._send, RefusalDecided(decision))

    def _send_latest_controls(self) -> None:
        if self._latest is None:
            return
        controls, status = self._latest
        if (controls.version, status) != self._sent:
            self._sent = controls.version, status
            now, workers = self._clock.now_ms(), self._http_workers
            self._send(ControlsAdopted(now, controls.version, controls.purges, os.getpid(), workers, status))

    def _send(self, message: PipeMessage) -> None:
        try:
            self._send_to_schedulers(message)
        except Exception as error:
            log_fault("relaying to the schedulers", error)
