"""Receives the controls in an engine or an application. It needs no database and no signing key."""

import logging
import threading
from collections.abc import Callable, Sequence
from contextlib import closing
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from cacheledger.clock import SYSTEM_CLOCK, Clock
from cacheledger.core.controls import Controls, ControlsHeartbeat, verify_controls
from cacheledger.core.errors import BadInput
from cacheledger.core.keys import ApplicationKeys, EngineKeys
from cacheledger.files import write_private
from cacheledger.home import Home
from cacheledger.outages import OutageLog
from cacheledger.transport.controls.channel import controls_folder, open_channel

MAX_CLOCK_AHEAD_MS = 10_000
"""A record dated further ahead of the receiver's clock than this does not renew the controls."""
FIRST_CONTROLS_MS = 10_000
"""How long the channel has to deliver the current controls after a start, before it counts as silent."""
SAVE_HEARTBEAT_EVERY_MS = 60_000
RETRY_S = 0.5

logger = logging.getLogger(__name__)


class ControlsState(NamedTuple):
    controls: Controls | None = None
    """It stays the same object until the version changes."""
    renewed_at: int = 0
    """When the ledger last confirmed that these controls are current, or 0 if it announced newer ones."""
    grace_from: int | None = 0
    """The earliest start of a grace period. None while the channel suggests that other controls exist."""

    def fresh(self, now: int, stale_after_s: int) -> bool:
        return self.controls is not None and now - self.renewed_at <= stale_after_s * 1000

    def in_grace(self, now: int, longest_silence_s: int) -> bool:
        return self.grace_from is not None and self.grace_from <= now and self.fresh(now, longest_silence_s)


class ControlsReceiver:
    """Keeps the newest signed controls. It never goes back to an older version, even after a restart.

    Call `start` to receive on a background thread, or call `load_local_copy` and then `poll` yourself.
    `on_change` is called once with each new version, after `state` has begun to return it, on the thread
    that received it. The background thread calls `after_poll` after each poll, even one that failed.
    """

    def __init__(
        self,
        home: Home,
        keys: EngineKeys | ApplicationKeys,
        on_change: Callable[[Controls], None] = lambda _: None,
        *,
        after_poll: Callable[[], None] = lambda: None,
        clock: Clock = SYSTEM_CLOCK,
    ) -> None:
        self._clock = clock
        self._outage = OutageLog(logger, "cacheledger")
        self._channel = open_channel(home, clock)
        self._verifiers = keys.control_verifiers
        self._on_change, self._after_poll = on_change, after_poll
        holder = keys.engine if isinstance(keys, EngineKeys) else ""
        self._local_copy = controls_folder(home) / f"held-{sha256(holder.encode()).hexdigest()[:16]}"
        self._local_heartbeat = self._local_copy.with_name(f"{self._local_copy.name}-heartbeat")
        self._saved_heartbeat = ControlsHeartbeat("", 0, 0)
        self._state = ControlsState()
        self._grace_from = 0
        self._newest_version = 0
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="cacheledger-controls", daemon=True)

    @property
    def problem(self) -> str | None:
        """The last thing that went wrong, or None if the controls have been renewed since."""
        return self._outage.cause

    def start(self) -> None:
        """Returns at once, whether or not Kafka is up."""
        self.load_local_copy()
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join(2.0)  # The thread closes the channel.
        else:
            self._channel.close()

    def state(self) -> ControlsState:
        """Never blocks, and is safe to call from any thread."""
        return self._state

    def load_local_copy(self) -> None:
        """Adopts the controls that an earlier run saved on this host, if any, and its last heartbeat."""
        self._grace_from = self._clock.now_ms() + FIRST_CONTROLS_MS
        if self._local_copy.exists():
            saved = {"controls": self._local_copy, "heartbeat": self._local_heartbeat}
            self._apply([(key, path.read_bytes()) for key, path in saved.items() if path.exists()])

    def poll(self) -> int:
        """Applies the records that have arrived, and returns how many. Raises Unavailable in an outage."""
        records = self._channel.poll(self._stopping)
        self._apply(records)
        return len(records)

    def _run(self) -> None:
        with closing(self._channel):
            while not self._stopping.is_set():
                try:
                    try:
                        self.poll()
                    finally:
                        self._after_poll()
                except Exception as error:  # After any failure the controls go stale, which is safe.
                    self._outage.failed(error)
                    self._clock.wait(self._stopping, RETRY_S)

    def _apply(self, records: Sequence[tuple[str, bytes]]) -> None:
        current, renewed_at, grace_from = self._state
        adopted_record = newest_heartbeat = None
        for key, data in records:
            try:
                message = self._verify(key, data, current)
            except BadInput as error:
                self._outage.failed(error)
                grace_from = None  # It may be a newer version under a key that this host lacks.
                continue
            self._newest_version = max(self._newest_version, message.version)
            if isinstance(message, Controls) and (current is None or message.version > current.version):
                current, renewed_at, adopted_record = message, 0, data
            if current is None or current.version < self._newest_version:
                renewed_at = 0
            if message.version < self._newest_version:
                if message.issued_at > renewed_at:  # The ledger is up, and was restored to other controls.
                    grace_from = None
                continue
            if isinstance(message, ControlsHeartbeat):
                newest_heartbeat = message, data
            if message.issued_at > self._clock.now_ms() + MAX_CLOCK_AHEAD_MS:
                self._outage.failed(
                    "the controls are dated in the future; check this host's clock and the ledger's"
                )
            elif current and current.version == message.version:
                if message.issued_at >= renewed_at:
                    renewed_at, grace_from = message.issued_at, self._grace_from
                self._outage.succeeded()
        self._state = ControlsState(current, renewed_at, grace_from)
        if current and adopted_record:
            self._save(self._local_copy, adopted_record)
            self._on_change(current)
        if newest_heartbeat:
            self._save_heartbeat(*newest_heartbeat)

    def _verify(self, key: str, data: bytes, current: Controls | None) -> Controls | ControlsHeartbeat:
        message = (
            verify_controls(data, Controls, self._verifiers)
            if key == "controls"
            else verify_controls(data, ControlsHeartbeat, self._verifiers)
        )
        if current and message.ledger != current.ledger:
            raise BadInput(
                f"the controls come from another ledger; to follow it, delete {self._local_copy} and restart"
            )
        return message

    def _save_heartbeat(self, heartbeat: ControlsHeartbeat, data: bytes) -> None:
        """Lets a restart in an outage know how old the controls are, and whether newer ones exist."""
        saved = self._saved_heartbeat
        if (
            heartbeat.version > saved.version
            or heartbeat.issued_at - saved.issued_at >= SAVE_HEARTBEAT_EVERY_MS
        ):
            self._saved_heartbeat = heartbeat
            self._save(self._local_heartbeat, data)

    def _save(self, path: Path, data: bytes) -> None:
        try:
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_private(path, data)
        except OSError as error:
            self._outage.failed(f"cannot save the controls to {path}: {error.strerror}")
