"""The scheduler's end of the pipes to and from its tracker process. Only starting and closing may block."""

import fcntl
import os
import select
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress

from cacheledger.clock import SYSTEM_CLOCK, Clock
from cacheledger.engine.faults import log
from cacheledger.engine.messages import (
    ControlsAdopted,
    KeepAlive,
    MessagesLost,
    PipeMessage,
    ReplicaStarted,
    TrackerReady,
    decode_messages,
    encode_message,
)

MAX_BACKLOG_BYTES = 64 << 20
_PIPE_BYTES = 1 << 20
_RESTART_PAUSE_S = 2.0
# Without -P, Python puts the engine's working directory first on the path, and a user's file there would be
# imported in place of a module of the same name.
_TRACKER_COMMAND = (sys.executable, "-P", "-m", "cacheledger.engine.tracker")


class TrackerPipe:
    """Delivers messages to the tracker in order, with a `MessagesLost` in place of any that were dropped.

    Messages wait in a bounded backlog while the pipe is full. A tracker that has died is restarted.
    """

    def __init__(
        self,
        started: ReplicaStarted,
        running: Callable[[], list[int]],
        command: Sequence[str] = _TRACKER_COMMAND,
        max_backlog_bytes: int = MAX_BACKLOG_BYTES,
        clock: Clock = SYSTEM_CLOCK,
    ) -> None:
        """`running` lists the requests in flight, so that after a loss the tracker can close the others."""
        self._started, self._running, self._command = started, running, command
        self._max_backlog_bytes, self._clock = max_backlog_bytes, clock
        self._backlog: deque[memoryview] = deque()
        self._backlog_bytes = 0
        self._dropped = 0
        self._loss: tuple[int, str] | None = None
        self._pipe: int | None = None
        self.command_pipe: int | None = None
        self._unread = bytearray()
        self._adopted: dict[int, ControlsAdopted] = {}
        self._start_tracker()

    def send(self, message: PipeMessage) -> None:
        self.pump()
        if isinstance(message, ControlsAdopted):
            self._adopted[message.worker] = message
        if self._pipe is None or self._loss or self._backlog_bytes > self._max_backlog_bytes:
            self.count_lost("hand-off full", 0 if isinstance(message, KeepAlive) else 1)
            return
        self._queue(message)
        self._write()

    def read_commands(self) -> list[PipeMessage]:
        """What the tracker has sent since the last call."""
        if self.command_pipe is None or not self._readable.poll(0):
            return []
        if data := os.read(self.command_pipe, _PIPE_BYTES):
            self._unread += data
        else:
            self._close_command_pipe()
        return [each for each in decode_messages(self._unread) if not isinstance(each, TrackerReady)]

    def wait_until_ready(self, timeout_s: float = 120.0) -> None:
        """Raises if the tracker exits or does not start in time. Call it before `read_commands`."""
        assert self.command_pipe is not None
        self._write()
        if not self._readable.poll(timeout_s * 1000):
            raise TimeoutError(f"the tracker process did not start in {timeout_s:g} s")
        if not os.read(self.command_pipe, len(encode_message(TrackerReady()))):
            raise ChildProcessError("the tracker process exited; its log lines are above")

    def count_lost(self, reason: str, messages: int = 1) -> None:
        """Counts messages that the tracker will never get. Consecutive losses keep the first reason."""
        self._loss = self._loss or (self._clock.now_ms(), reason)
        self._dropped += messages

    def pump(self) -> None:
        """Writes the backlog, restarts a dead tracker, and reports any loss once there is room."""
        if self._pipe is None:
            if self._clock.monotonic() < self._next_start_s:
                return
            self._start_tracker()
        self._write()
        if self._loss and self._pipe is not None and self._backlog_bytes <= self._max_backlog_bytes // 2:
            since, reason = self._loss
            self._queue(MessagesLost(since, self._dropped, reason, self._running()))
            for adopted in self._adopted.values():  # Sent only once, so they may be among the losses.
                self._queue(adopted)
            self._dropped, self._loss = 0, None
            self._write()

    def close(self, timeout_s: float = 5.0) -> None:
        """Waits briefly for the backlog to drain. The tracker then sends its last events and exits."""
        deadline = self._clock.monotonic() + timeout_s
        while self._pipe is not None and (self._backlog or self._loss) and self._clock.monotonic() < deadline:
            self.pump()
            self._clock.sleep(0.01)
        if self._pipe is not None:
            os.close(self._pipe)
        self._pipe, self._next_start_s = None, float("inf")

    def _queue(self, message: PipeMessage) -> None:
        data = encode_message(message)
        self._backlog.append(memoryview(data))
        self._backlog_bytes += len(data)

    def _write(self) -> None:
        while self._backlog and self._pipe is not None:
            try:
                written = os.write(self._pipe, self._backlog[0])
            except BlockingIOError:
                return
            except BrokenPipeError:
                log.error("cacheledger: the tracker process has exited. Restarting it; serving continues.")
                os.close(self._pipe)
                self._pipe = None
                self.count_lost("tracker restarted", len(self._backlog))
                self._backlog.clear()
                self._backlog_bytes = 0
                return
            self._backlog_bytes -= written
            if rest := self._backlog.popleft()[written:]:
                self._backlog.appendleft(rest)

    def _start_tracker(self) -> None:
        self._next_start_s = self._clock.monotonic() + _RESTART_PAUSE_S
        self._close_command_pipe()
        reading, self._pipe = os.pipe()
        self.command_pipe, writing = os.pipe()
        self._readable = select.poll()
        self._readable.register(self.command_pipe, select.POLLIN)
        os.set_blocking(self._pipe, False)
        with suppress(OSError, AttributeError):  # Only Linux can enlarge a pipe, and only up to a quota.
            fcntl.fcntl(self._pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
            fcntl.fcntl(writing, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        threading.Thread(
            target=self._spawn, args=(reading, writing), name="cacheledger-spawn", daemon=True
        ).start()
        self._queue(self._started)

    def _close_command_pipe(self) -> None:
        if self.command_pipe is not None:
            os.close(self.command_pipe)
        self.command_pipe = None
        self._unread.clear()

    def _spawn(self, reading: int, writing: int) -> None:
        with os.fdopen(reading, "rb") as pipe, os.fdopen(writing, "wb"):
            command = [*self._command, str(writing)]
            process = subprocess.Popen(command, stdin=pipe, pass_fds=[writing], start_new_session=True)
        process.wait()
