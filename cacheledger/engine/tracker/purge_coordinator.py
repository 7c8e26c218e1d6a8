"""Responds to new controls on an enforcing replica, with acknowledgements and evict commands."""

from collections.abc import Callable, Iterable

from cacheledger.core.events import Acknowledgement, Event
from cacheledger.engine.messages import ControlsAdopted, EvictCommand, EvictTarget
from cacheledger.engine.tracker.purge_sweeper import PurgeSweeper
from cacheledger.engine.tracker.request import TrackedRequest

MAX_COMMAND_ELEMENTS = 2**16
"""An evict command stalls the scheduler while it runs, so a large purge is split into several."""
RESEND_AFTER_MS = 5000


class PurgeCoordinator:
    """Keeps one evict command outstanding. Until it is acknowledged, what is left to evict is sent again.

    The wait doubles each time, so that commands do not pile up at a paused scheduler.
    """

    def __init__(
        self,
        sweeper: PurgeSweeper,
        emit: Callable[[Event], object],
        send_command: Callable[[EvictCommand], object],
        live: Callable[[], Iterable[TrackedRequest]],
    ) -> None:
        self._sweeper, self._emit, self._send_command, self._live = sweeper, emit, send_command, live
        self._workers: dict[int, int] = {}
        self._newest = self._acknowledged = -1
        self._sent_at: int | None = None
        self._wait_ms = RESEND_AFTER_MS

    def on_controls_adopted(self, message: ControlsAdopted) -> None:
        """With several HTTP workers, a version is acknowledged once all have it."""
        if message.version > self._newest:
            self._newest = message.version
            self._sweeper.adopt(message.version, message.purges, self._live(), message.at)
        self._workers[message.worker] = max(message.version, self._workers.get(message.worker, 0))
        # Ignore workers that were replaced. A replacement starts at the same version or a later one.
        versions = sorted(self._workers.values())[-message.workers :]
        if len(versions) == message.workers and versions[0] > self._acknowledged:
            self._acknowledged = versions[0]
            self._emit(Acknowledgement(message.at, versions[0]))

    def on_evict_ack(self) -> None:
        """Allows the next command: the last one has run, or its acknowledgement may have been lost."""
        self._sent_at, self._wait_ms = None, RESEND_AFTER_MS

    def tick(self, now: int) -> None:
        swept = self._sweeper.due(now)
        if swept:
            self._sweeper.sweep(now, self._live(), self._acknowledged)
        if self._sent_at is not None and 0 <= now - self._sent_at < self._wait_ms:
            return
        targets = [
            EvictTarget(key.elements.tobytes(), key.namespace, writer.media, start, cause, pages.tobytes())  # type: ignore[arg-type]
            for key, start, cause, writer, pages in self._sweeper.take(MAX_COMMAND_ELEMENTS)
        ]
        if targets or (swept and self._sweeper.flush_pending):
            if self._sent_at is not None:
                self._wait_ms *= 2
            self._sent_at = now
            self._send_command(EvictCommand(targets, self._sweeper.flush_pending))
