"""Checks the control channel. A fresh heartbeat shows that database, consumer and channel all work."""

import threading
from collections.abc import Mapping
from contextlib import closing

from cacheledger.clock import Clock
from cacheledger.core.controls import CONTROLS_HEARTBEAT_MS, ControlsHeartbeat, verify_controls
from cacheledger.core.errors import BadInput
from cacheledger.home import Home
from cacheledger.transport.controls.channel import open_channel
from cacheledger_app.doctor.results import CheckResult, CheckStatus

FRESH_MS = 3 * CONTROLS_HEARTBEAT_MS
LISTEN_S = 8.0
_START_CONSUMER = (
    "Start `cacheledger consume` with the control key. If it is running, compare the two hosts' clocks."
)


def check_heartbeat(
    check: str,
    home: Home,
    clock: Clock,
    verifiers: Mapping[str, bytes],
    severity: CheckStatus,
    advice: str,
    ledger: str | None = None,
) -> CheckResult:
    """A problem is given the status `severity`. `advice` is for a heartbeat from another key or ledger."""
    newest = _newest_heartbeat(home, clock, verifiers)
    if newest is None:
        return CheckResult(check, severity, "No consumer has published the controls.", _START_CONSUMER)
    if isinstance(newest, str):
        return CheckResult(
            check, severity, "The controls are signed by a key that this host does not know.", advice
        )
    if ledger not in (None, newest.ledger):
        return CheckResult(check, severity, "The controls are another ledger's.", advice)
    age_ms = clock.now_ms() - newest.issued_at
    when = f"{age_ms / 1000:,.0f} s ago" if age_ms > -1000 else f"{-age_ms / 1000:,.0f} s in the future"
    if abs(age_ms) > FRESH_MS:
        return CheckResult(check, severity, f"The controls were last published {when}.", _START_CONSUMER)
    return CheckResult(check, "ok", f"The controls, at version {newest.version}, were published {when}.")


def _newest_heartbeat(
    home: Home, clock: Clock, verifiers: Mapping[str, bytes]
) -> ControlsHeartbeat | str | None:
    """The newest heartbeat, or the reason why it did not verify, or None if there is none.

    A Kafka topic is read from its start, until a heartbeat is fresh or the time is up.
    """
    deadline = clock.monotonic() + (LISTEN_S if home.kafka_url else 0)
    newest: ControlsHeartbeat | str | None = None
    with closing(open_channel(home)) as channel:
        while True:
            heartbeats = [data for slot, data in channel.poll(threading.Event()) if slot == "heartbeat"]
            if heartbeats:
                try:
                    newest = verify_controls(heartbeats[-1], ControlsHeartbeat, verifiers)
                except BadInput as error:
                    newest = str(error)
            fresh = isinstance(newest, ControlsHeartbeat) and clock.now_ms() - newest.issued_at <= FRESH_MS
            if fresh or clock.monotonic() >= deadline:
                return newest
