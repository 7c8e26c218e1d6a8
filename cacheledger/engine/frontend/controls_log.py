"""Logs one line whenever an enforcing engine's controls go stale, enter the grace period or are renewed."""

from cacheledger.core.controls import ControlsStatus
from cacheledger.engine.faults import log
from cacheledger.transport.controls.receiver import FIRST_CONTROLS_MS

STATUS_WARNINGS: dict[ControlsStatus, str] = {
    "grace": "the ledger is not confirming the controls, so caching goes on under the last known ones for "
    "up to outage_grace_s; no new pause of reuse, purge or revocation arrives",
    "stale": "caching is off, because there are no up-to-date controls",
}


class ControlsStatusLog:
    def __init__(self) -> None:
        self._logged: ControlsStatus = "fresh"
        self._quiet_until: int | None = None

    def update(self, status: ControlsStatus, problem: str | None, now: int) -> None:
        """`problem` is the receiver's. Controls that are still on their way at start-up are no outage."""
        if self._quiet_until is None:
            self._quiet_until = now + FIRST_CONTROLS_MS
        if status == "fresh":
            self._quiet_until = 0
        if status == self._logged or now < self._quiet_until:
            return
        self._logged = status
        if status == "fresh":
            log.info("cacheledger: the controls are up to date again, and caching is on")
        else:
            cause = problem or "is `cacheledger consume` running?"
            log.warning("cacheledger: %s (%s)", STATUS_WARNINGS[status], cause)
