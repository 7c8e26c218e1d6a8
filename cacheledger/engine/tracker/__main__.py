"""The tracker process. It reads a scheduler's messages on standard input, and exits when that pipe closes.

Its one argument is the file descriptor of a second pipe, on which it sends evict commands to the scheduler.
"""

import os
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import suppress

from cacheledger.clock import now_ms
from cacheledger.core.events import HEARTBEAT_MS, EngineStart
from cacheledger.engine.faults import log, log_fault
from cacheledger.engine.messages import (
    ControlsAdopted,
    PipeMessage,
    ReplicaStarted,
    TrackerReady,
    decode_messages,
    encode_message,
)
from cacheledger.engine.settings import EngineSettings, read_settings
from cacheledger.engine.tracker.message_handler import MessageHandler
from cacheledger.engine.tracker.metrics import ReplicaMetrics
from cacheledger.monitoring.logs import start_logging
from cacheledger.transport.emitter import Emitter
from cacheledger.transport.kafka import Forwarder

_POLL_S = 0.01
_DRAIN_S = 10.0


def run_tracker(
    settings: EngineSettings, pipe: int, command_pipe: int, forwarder: Forwarder | None = None
) -> None:
    os.set_blocking(command_pipe, False)
    unread, unsent = bytearray(), bytearray(encode_message(TrackerReady()))
    messages = _read_messages(pipe, unread)
    started = next(filter(None, messages), None)
    if not isinstance(started, ReplicaStarted):
        return
    emitter = Emitter(settings.keys, settings.spool, replica=started.replica)
    log.info("cacheledger: tracker of replica %d is process %d", started.replica, os.getpid())
    warnings = tuple(warning[:256] for warning in started.warnings[:64])
    emitter.emit(
        EngineStart(
            now_ms(),
            "engine",
            settings.mode,
            started.contract,
            settings.route,
            settings.release,
            HEARTBEAT_MS,
            warnings,
            started.process,
        )
    )
    metrics = ReplicaMetrics(settings, started.replica, emitter, forwarder)
    handler = MessageHandler(
        started,
        settings.keys,
        emitter.boot,
        metrics.emit,
        lambda command: unsent.extend(encode_message(command)),
    )
    with metrics.serving():
        for message in messages:
            now = now_ms()
            if message is not None:
                handler.handle(message, now)
                if type(message) is ControlsAdopted:
                    metrics.on_controls_adopted(message)
            else:
                handler.tick(now)
                emitter.tick(now)
                if unsent:
                    with suppress(BlockingIOError, BrokenPipeError):
                        del unsent[: os.write(command_pipe, unsent)]
    if unread:
        handler.record_loss(1, "scheduler ended mid-message", now_ms())
    handler.close(now_ms())
    emitter.close(None if unread else now_ms())


def _read_messages(pipe: int, unread: bytearray) -> Iterator[PipeMessage | None]:
    """Each message, with a None after each read and whenever the pipe is quiet.

    It polls: waking a reader that waits on the pipe would cost the scheduler more than the write does.
    """
    os.set_blocking(pipe, False)
    while True:
        try:
            data = os.read(pipe, 1 << 20)
        except BlockingIOError:
            time.sleep(_POLL_S)
        else:
            if not data:
                return
            unread += data
            yield from decode_messages(unread)
        yield None


def main() -> int:
    # An engine kills its whole process tree when it stops. Leave that tree, to send the last events.
    if os.fork():
        return 0
    # A service manager signals every process at once. This one exits when the pipe has closed instead.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    try:
        settings = read_settings(check_policy=False)  # A broken policy file must not prevent a restart.
        start_logging("tracker", engine=settings.keys.engine)
        forwarder = Forwarder(settings.spool, settings.kafka_url) if settings.kafka_url else None
        if forwarder:
            forwarder.start()
        run_tracker(settings, sys.stdin.fileno(), int(sys.argv[1]), forwarder)
        if forwarder:
            forwarder.stop(_DRAIN_S)
    except Exception as error:
        log_fault("the tracker process", error)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
