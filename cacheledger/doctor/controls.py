"""The way to the engines. A fresh heartbeat shows that database, consumer and channel all work."""

import threading
import time
from collections.abc import Mapping
from contextlib import closing

from cacheledger.doctor.results import Result, Status
from ingest.controls.channel import open_channel
from ledger.clock import now_ms
from ledger.core.controls import CONTROLS_HEARTBEAT_MS, ControlsHeartbeat, open_signed
from ledger.core.errors import BadInput
from ledger.home import Home

FRESH_MS = 3 * CONTROLS_HEARTBEAT_MS
LISTEN_S = 8.0
_START = "Start `cacheledger consume` with the control key. If one runs, compare its clock with this host's."


def heard(
    check: str, home: Home, verifiers: Mapping[str, bytes], bad: Status, mend: str, ledger: str | None = None
) -> Result:
    """`mend` is for a heartbeat that others signed."""
    newest = _newest(home, verifiers)
    if newest is None:
        return Result(check, bad, "No consumer has published the controls.", _START)
    if isinstance(newest, str):
        return Result(check, bad, "The controls are signed by a key that this host does not know.", mend)
    if ledger not in (None, newest.ledger):
        return Result(check, bad, "The controls are another ledger's.", mend)
    age_ms = now_ms() - newest.issued_at
    when = f"{age_ms / 1000:,.0f} s ago" if age_ms > -1000 else f"{-age_ms / 1000:,.0f} s in the future"
    if abs(age_ms) > FRESH_MS:
        return Result(check, bad, f"The controls were last published {when}.", _START)
    return Result(check, "ok", f"The controls, at version {newest.version}, were published {when}.")


def _newest(home: Home, verifiers: Mapping[str, bytes]) -> ControlsHeartbeat | str | None:
    """Text is why the last one could not be opened. A topic is read from its start, until one is fresh."""
    deadline = time.monotonic() + (LISTEN_S if home.kafka_url else 0)
    newest: ControlsHeartbeat | str | None = None
    with closing(open_channel(home)) as channel:
        while True:
            for data in [data for slot, data in channel.poll(threading.Event()) if slot == "heartbeat"][-1:]:
                try:
                    newest = open_signed(data, ControlsHeartbeat, verifiers)
                except BadInput as error:
                    newest = str(error)
            fresh = isinstance(newest, ControlsHeartbeat) and now_ms() - newest.issued_at <= FRESH_MS
            if fresh or time.monotonic() >= deadline:
                return newest
