"""Signs the controls and sends them to the engines.

Any number of publishers may run at once, because a version of the controls always has the same content.
"""

import logging
import threading
from contextlib import closing
from typing import NamedTuple, Self

from msgspec.structs import replace

from cacheledger.core.controls import CONTROLS_HEARTBEAT_MS, ControlsHeartbeat, sign_controls
from cacheledger.core.controls_size import fit_purges
from cacheledger.core.errors import BadInput, CheckFailed, Unavailable
from cacheledger.outages import OutageLog
from cacheledger.transport.controls.channel import ChannelKey, open_channel
from ledger.ledger import Ledger
from ledger.services.controls import active
from ledger.store.checkpoints import ledger_name

POLL_INTERVAL_S = 0.1
RESEND_INTERVAL_S = 30.0
"""The controls are sent again, in case the channel lost them or a slow publisher overwrote them."""
RETRY_S = 0.5

logger = logging.getLogger(__name__)


class ControlResult(NamedTuple):
    """The result of a service that changes the controls."""

    entry: int
    """The id to pass to `wait_for_engines`, and to the report on one control."""
    publish_error: str | None
    """Why this host could not send the change. It is recorded all the same, and a consumer will send it."""


def can_publish(ledger: Ledger) -> bool:
    """Whether this host has the control key. An embedded home makes one on first use."""
    return ledger.database.embedded or ledger.home.key_file("control").exists()


def publish_controls(ledger: Ledger) -> int:
    """Sends the controls and a heartbeat now, and returns their version. Raises Unavailable in an outage."""
    with closing(ControlsPublisher(ledger)) as publisher:
        while publisher.step():  # Repeat until it is certain that no newer version was overwritten.
            pass
        return publisher.version


def try_to_publish(ledger: Ledger) -> str | None:
    """Publishes if this host has the control key, and returns the error if that failed.

    The change is already recorded, so a failure only delays it until a consumer publishes it.
    """
    if not can_publish(ledger):
        return None
    try:
        publish_controls(ledger)
    except (Unavailable, BadInput, CheckFailed) as error:
        return str(error)
    return None


class ControlsPublisher:
    """Used as a context manager, it publishes from its own thread and retries through outages."""

    def __init__(self, ledger: Ledger) -> None:
        self.version = -1
        self.published_at = 0
        self._ledger = ledger
        self._channel = open_channel(ledger.home)
        self._sent_at = self._heartbeat_at = 0.0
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
        """Sends the controls or a heartbeat if one is due, and returns whether the version was new."""
        # Dated before the database is read, so that a stalled publisher cannot vouch for an old version.
        issued_at, started = self._ledger.clock.now_ms(), self._ledger.clock.monotonic()
        with self._ledger.database.reading() as connection:
            version = active.controls_version(connection)
            changed = version != self.version
            send_controls = changed or started - self._sent_at >= RESEND_INTERVAL_S
            if not send_controls and (started - self._heartbeat_at) * 1000 < CONTROLS_HEARTBEAT_MS / 2:
                return False
            controls = active.build_controls(connection, issued_at) if send_controls else None
            heartbeat = ControlsHeartbeat(ledger_name(connection), version, issued_at)
        key = self._ledger.home.key("control")
        records: list[tuple[ChannelKey, bytes]] = []
        if controls:
            fitted = replace(controls, purges=fit_purges(controls.purges))
            records.append(("controls", sign_controls(fitted, key)))
        self._channel.send([*records, ("heartbeat", sign_controls(heartbeat, key))])
        self.version, self._heartbeat_at, self.published_at = version, started, issued_at
        if send_controls:
            self._sent_at = started
        return changed

    def _run(self) -> None:
        outage = OutageLog(logger, "the controls are not being published", "publishing the controls again")
        with closing(self):
            while not self._stopping.is_set():
                try:
                    self.step()
                except Exception as error:  # Engines stop sharing without a heartbeat, so never give up.
                    outage.failed(error)
                    self.version = -1
                else:
                    outage.succeeded()
                self._ledger.clock.wait(self._stopping, POLL_INTERVAL_S if outage.cause is None else RETRY_S)
