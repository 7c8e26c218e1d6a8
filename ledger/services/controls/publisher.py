"""The ledger's end of the channel. Any number may publish at once, since a version has only one content."""

import logging
import threading
import time
from contextlib import closing
from typing import Self

from cacheledger.clock import now_ms
from cacheledger.core.controls import CONTROLS_HEARTBEAT_MS, ControlsHeartbeat, sign_controls
from cacheledger.transport.controls.channel import ChannelKey, open_channel
from ledger.ledger import Ledger
from ledger.services.controls import active
from ledger.store.checkpoints import ledger_name

POLL_INTERVAL_S = 0.1
RESEND_INTERVAL_S = 30.0
"""The controls are sent again, in case the channel lost them or a slow publisher wrote over them."""
RETRY_S = 0.5

logger = logging.getLogger(__name__)


def can_publish(ledger: Ledger) -> bool:
    """An embedded home makes its key on first use. Any other host must have been given it."""
    return ledger.database.embedded or ledger.home.key_file("control").exists()


def publish_controls(ledger: Ledger) -> int:
    """Sends the controls and a heartbeat now, and returns their version. Raises Unavailable in an outage."""
    with closing(ControlsPublisher(ledger)) as publisher:
        while publisher.step():  # Until it is sure not to have written over a newer version.
            pass
        return publisher.version


class ControlsPublisher:
    """As a context manager it publishes from a thread of its own, and waits out outages."""

    def __init__(self, ledger: Ledger) -> None:
        self.version = -1
        self.published_at = 0
        self._ledger = ledger
        self._channel = open_channel(ledger.home)
        self._sent_at = self._beat_at = 0.0
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="cacheledger-publisher", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._thread.join(2.0)

    def close(self) -> None:
        self._channel.close()

    def step(self) -> bool:
        """Sends what is due, and says whether that was a new version."""
        # Dated before the database is read, so that a stalled publisher cannot vouch for an old version.
        issued_at, started = now_ms(), time.monotonic()
        with self._ledger.database.reading() as connection:
            version = active.controls_version(connection)
            changed = version != self.version
            whole = changed or started - self._sent_at >= RESEND_INTERVAL_S
            if not whole and (started - self._beat_at) * 1000 < CONTROLS_HEARTBEAT_MS / 2:
                return False
            controls = active.build_controls(connection, issued_at) if whole else None
            heartbeat = ControlsHeartbeat(ledger_name(connection), version, issued_at)
        key = self._ledger.home.key("control")
        records: list[tuple[ChannelKey, bytes]] = (
            [("controls", sign_controls(controls, key))] if controls else []
        )
        self._channel.send([*records, ("heartbeat", sign_controls(heartbeat, key))])
        self.version, self._beat_at, self.published_at = version, started, issued_at
        if whole:
            self._sent_at = started
        return changed

    def _run(self) -> None:
        problem = ""
        with closing(self):
            while not self._stopping.is_set():
                try:
                    self.step()
                except Exception as error:  # Engines stop sharing without a heartbeat, so never give up.
                    if problem != str(error):
                        logger.warning("the controls are not being published: %s", error)
                    problem, self.version = str(error), -1
                else:
                    if problem:
                        logger.info("publishing the controls again")
                    problem = ""
                self._stopping.wait(RETRY_S if problem else POLL_INTERVAL_S)
