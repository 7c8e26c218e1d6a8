"""Receives the controls in an engine or an application. It needs no database and no signing key."""

import logging
import threading
from collections.abc import Callable, Sequence
from contextlib import closing
from hashlib import sha256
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
RETRY_S = 0.5

logger = logging.getLogger(__name__)


class ControlsState(NamedTuple):
    controls: Controls | None = None
    """It stays the same object until the version changes."""
    renewed_at: int = 0
    """When the ledger last confirmed that these controls are current, or 0 if it announced newer ones."""

    def fresh(self, now: int, stale_after_s: int) -> bool:
        return self.controls is not None and now - self.renewed_at <= stale_after_s * 1000


class ControlsReceiver:
    """Keeps the newest signed controls. It never goes back to an older version, even after a restart.

    Call `start` to receive on a background thread, or call `load_local_copy` and then `poll` yourself.
    `on_change` is called once with each new version, after `state` has begun to return it, on the thread
    that received it.
    """

    def __init__(
        self,
        home: Home,
        keys: EngineKeys | ApplicationKeys,
        on_change: Callable[[Controls], None] = lambda _: None,
        *,
        clock: Clock = SYSTEM_CLOCK,
    ) -> None:
        self._clock = clock
        self._outage = OutageLog(logger, "cacheledger")
        self._channel = open_channel(home, clock)
        self._verifiers = keys.control_verifiers
        self._on_change = on_change
        holder = keys.engine if isinstance(keys, EngineKeys) else ""
        self._local_copy = controls_folder(home) / f"held-{sha256(holder.encode()).hexdigest()[:16]}"
        self._state = ControlsState()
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
        """Adopts the controls that an earlier run saved on this host, if there are any."""
        if self._local_copy.exists():
            self._apply([("controls", self._local_copy.read_bytes())])

    def poll(self) -> int:
        """Applies the records that have arrived, and returns how many. Raises Unavailable in an outage."""
        records = self._channel.poll(self._stopping)
        self._apply(records)
        return len(records)

    def _run(self) -> None:
        with closing(self._channel):
            while not self._stopping.is_set():
                try:
                    self.poll()
                except Exception as error:  # After any failure the controls go stale, which is safe.
                    self._outage.failed(error)
                    self._clock.wait(self._stopping, RETRY_S)

    def _apply(self, records: Sequence[tuple[str, bytes]]) -> None:
        current, renewed_at = self._state
        adopted_record = None
        for key, data in records:
            try:
                message = self._verify(key, data, current)
            except BadInput as error:
                self._outage.failed(error)
                continue
            self._newest_version = max(self._newest_version, message.version)
            if isinstance(message, Controls) and (current is None or message.version > current.version):
                current, renewed_at, adopted_record = message, 0, data
            if current is None or current.version < self._newest_version:
                renewed_at = 0
            if message.version < self._newest_version:
                continue
            if message.issued_at > self._clock.now_ms() + MAX_CLOCK_AHEAD_MS:
                self._outage.failed(
                    "the controls are dated in the future; check this host's clock and the ledger's"
                )
            elif current and current.version == message.version:
                renewed_at = max(renewed_at, message.issued_at)
                self._outage.succeeded()
        self._state = ControlsState(current, renewed_at)
        if current and adopted_record:
            self._save_local_copy(adopted_record)
            self._on_change(current)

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

    def _save_local_copy(self, data: bytes) -> None:
        try:
            self._local_copy.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_private(self._local_copy, data)
        except OSError as error:
            self._outage.failed(f"cannot save the controls to {self._local_copy}: {error.strerror}")
