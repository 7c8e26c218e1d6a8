"""An engine's end of the channel. It loads no database library, and holds no key that signs."""

import logging
import threading
from collections.abc import Callable, Sequence
from contextlib import closing
from hashlib import sha256
from typing import NamedTuple

from cacheledger.clock import now_ms
from cacheledger.core.controls import Controls, ControlsHeartbeat, verify_controls
from cacheledger.core.errors import BadInput
from cacheledger.core.keys import ApplicationKeys, EngineKeys
from cacheledger.files import write_private
from cacheledger.home import Home
from cacheledger.transport.controls.channel import controls_folder, open_channel

MAX_CLOCK_AHEAD_MS = 10_000
"""A record dated further than this into the engine's future renews nothing."""
RETRY_S = 0.5

logger = logging.getLogger(__name__)


class ControlsState(NamedTuple):
    controls: Controls | None = None
    """The same object until the version changes."""
    renewed_at: int = 0
    """When the ledger last signed that these controls are current; 0 if it has signed that they are not."""

    def fresh(self, now: int, stale_after_s: int) -> bool:
        return self.controls is not None and now - self.renewed_at <= stale_after_s * 1000


class ControlsReceiver:
    """Follows the controls from a background thread, and never goes back a version, even over a restart.

    `on_change` gets each new version once, after `state` gives it: the copy kept from the last run in
    `start`, and later ones on the receiver's thread. `problem` is the last thing that went wrong.
    """

    def __init__(
        self,
        home: Home,
        keys: EngineKeys | ApplicationKeys,
        on_change: Callable[[Controls], None] = lambda _: None,
    ) -> None:
        self.problem: str | None = None
        self._channel = open_channel(home)
        self._verifiers = keys.control_verifiers
        self._on_change = on_change
        holder = keys.engine if isinstance(keys, EngineKeys) else ""
        self._copy = controls_folder(home) / f"held-{sha256(holder.encode()).hexdigest()[:16]}"
        self._state = ControlsState()
        self._newest = 0
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="cacheledger-controls", daemon=True)

    def start(self) -> None:
        """Returns at once, whether or not Kafka is up."""
        if self._copy.exists():
            self._take([("controls", self._copy.read_bytes())])
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join(2.0)

    def state(self) -> ControlsState:
        """Never blocks. Safe from any thread."""
        return self._state

    def _run(self) -> None:
        with closing(self._channel):
            while not self._stopping.is_set():
                try:
                    self._take(self._channel.poll(self._stopping))
                except Exception as error:  # Going stale is the safe result of any failure.
                    self._report(str(error))
                    self._stopping.wait(RETRY_S)

    def _take(self, records: Sequence[tuple[str, bytes]]) -> None:
        (held, renewed_at), adopted = self._state, None
        for slot, data in records:
            try:
                word = self._open(slot, data, held)
            except BadInput as error:
                self._report(str(error))
                continue
            self._newest = max(self._newest, word.version)
            if isinstance(word, Controls) and (held is None or word.version > held.version):
                held, renewed_at, adopted = word, 0, data
            if held is None or held.version < self._newest:
                renewed_at = 0
            if word.version < self._newest:
                continue
            if word.issued_at > now_ms() + MAX_CLOCK_AHEAD_MS:
                self._report("the controls are dated in the future; check this host's clock and the ledger's")
            elif held and held.version == word.version:
                renewed_at, self.problem = max(renewed_at, word.issued_at), None
        self._state = ControlsState(held, renewed_at)
        if held and adopted:
            self._save_local_copy(adopted)
            self._on_change(held)

    def _open(self, slot: str, data: bytes, held: Controls | None) -> Controls | ControlsHeartbeat:
        word = (
            verify_controls(data, Controls, self._verifiers)
            if slot == "controls"
            else verify_controls(data, ControlsHeartbeat, self._verifiers)
        )
        if held and word.ledger != held.ledger:
            raise BadInput(
                f"the controls are another ledger's; to follow it, delete {self._copy} and restart"
            )
        return word

    def _save_local_copy(self, data: bytes) -> None:
        try:
            self._copy.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_private(self._copy, data)
        except OSError as error:
            self._report(f"cannot keep the controls in {self._copy}: {error.strerror}")

    def _report(self, problem: str) -> None:
        if problem != self.problem:
            logger.warning("cacheledger: %s", problem)
        self.problem = problem
