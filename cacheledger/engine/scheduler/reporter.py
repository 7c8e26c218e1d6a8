"""Reports one replica's requests to its tracker. One rank of each replica has a reporter."""

import atexit
from collections.abc import Callable, Iterable, Sequence
from itertools import count

from cacheledger.clock import SYSTEM_CLOCK, Clock
from cacheledger.engine.faults import log
from cacheledger.engine.messages import (
    ControlsAdopted,
    KeepAlive,
    PipeMessage,
    QueueChanged,
    RefusalDecided,
    ReplicaStarted,
    RequestAdmitted,
    RequestFinished,
)
from cacheledger.engine.scheduler.tracker_pipe import TrackerPipe
from cacheledger.engine.startup import is_enforcing

_KEEP_ALIVE_EVERY_S = 1.0

WaitingRequests = Callable[[], Iterable[tuple[str, str]]]
"""Lists the id and the encoded metadata of each request that the cache has not admitted yet."""


class ReplicaReporter:
    """Numbers the requests, and follows which are running and which are waiting.

    The adapter passes its translated cache events straight to `send`.
    """

    def __init__(
        self,
        send: Callable[[PipeMessage], None],
        replica: int = 0,
        waiting: WaitingRequests = list,
        clock: Clock = SYSTEM_CLOCK,
    ) -> None:
        self.send = send
        self.clock = clock
        self._replica, self._list_waiting = replica, waiting
        self._numbers = count()
        self._running: set[int] = set()
        self._waiting: set[str] = set()
        self._kept_alive_s = 0.0

    def running(self) -> list[int]:
        return list(self._running)

    def is_running(self, number: int | None) -> bool:
        return number in self._running

    def admit(
        self,
        *,
        metadata: str | None,
        request_id: str | None,
        sample: int,
        tokens: bytes,
        namespace: tuple[str | None, ...],
        cached: tuple[int, int, int] | None,
        media: Sequence[tuple[int, bytes]] = (),
        scored_from: int | None = None,
    ) -> int:
        """Sends a `RequestAdmitted`, and returns the number by which later messages name the request."""
        number, at = next(self._numbers), self.clock.now_ms()
        self.send(
            RequestAdmitted(
                at, number, metadata, request_id, sample, tokens, namespace, cached, media, scored_from
            )
        )
        self._running.add(number)
        return number

    def finish(self, number: int, output: bytes, first_token_at_us: int | None, aborted: bool) -> None:
        self._running.remove(number)
        self.send(RequestFinished(self.clock.now_ms(), number, output, first_token_at_us, aborted))

    def keep_alive(self) -> None:
        """Call it at every step, idle ones too. Writing to the pipe is how a dead tracker is noticed."""
        now_s = self.clock.monotonic()
        if now_s - self._kept_alive_s >= _KEEP_ALIVE_EVERY_S:
            self._kept_alive_s = now_s
            self.send(KeepAlive())

    def forward(self, message: PipeMessage, recorder: int = 0) -> None:
        """Passes on a message from the HTTP process's relay.

        The requests that are waiting when a purge arrives were decided before it, so they are reported first.
        Every replica receives each refusal, and only the one numbered `recorder` records it.
        """
        if isinstance(message, ControlsAdopted) and message.purges:
            self._report_waiting(dict(self._list_waiting()))
        if self._replica == recorder or not isinstance(message, RefusalDecided):
            self.send(message)

    def report_dequeued(self) -> None:
        """Call it at every step. Reports which of the requests that a purge found waiting have since left."""
        if self._waiting:
            self._report_waiting(
                {id: metadata for id, metadata in self._list_waiting() if id in self._waiting}
            )

    def _report_waiting(self, waiting: dict[str, str]) -> None:
        if waiting.keys() != self._waiting:
            known, self._waiting = self._waiting, set(waiting)
            added = {id: metadata for id, metadata in waiting.items() if id not in known}
            self.send(QueueChanged(added, list(known - self._waiting)))


def start_reporting(started: ReplicaStarted, waiting: WaitingRequests) -> tuple[TrackerPipe, ReplicaReporter]:
    """Starts the replica's tracker. An enforcing engine waits for it, and fails if it does not start."""
    pipe = TrackerPipe(started, lambda: reporter.running())
    reporter: ReplicaReporter = ReplicaReporter(pipe.send, started.replica, waiting)
    if is_enforcing():
        pipe.wait_until_ready()
    atexit.register(pipe.close)
    log.info("cacheledger: recording replica %d", started.replica)
    return pipe, reporter
