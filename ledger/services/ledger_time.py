"""What the ledger itself knows of the time, for acts that must not rest on one host's clock."""

from cacheledger.core.boots import SKEW_LIMIT_MS
from cacheledger.core.errors import BadInput
from cacheledger.core.times import DAY_MS, format_instant
from ledger.analytics.ledger_state import LedgerState
from ledger.ledger import Ledger

_OVERRIDE = "If this host's clock is right, choose to trust the clock"


def erasure_time(ledger: Ledger) -> int:
    """The latest time on any clock that may have dated an event which is still on its way.

    An erasure covers the events up to its time. With a slow clock's, one from just before would link the
    person again. An engine run with a fast clock stops counting once it has been silent for a day, if another
    one confirms this host's time.
    """
    now, boots = ledger.clock.now_ms(), ledger.boots()
    times = [now, ledger.database.current_time_ms() or 0]
    confirmed = any(not boot.skew_ms and abs(boot.last_at - now) <= SKEW_LIMIT_MS for boot in boots)
    for boot in boots:
        times.append(boot.last_received)
        outdated = confirmed and (boot.skew_ms or 0) > 0 and now - boot.last_received > DAY_MS
        if (boot.missing or not boot.stopped) and not outdated:
            times.append(boot.last_at)
    return max(times)


def check_time_has_passed(state: LedgerState, instant: int) -> None:
    """Raises BadInput unless the ledger agrees with this host's clock that the instant is past."""
    now, received = state.now, max((boot.last_received for boot in state.boots), default=0)
    if received - now > SKEW_LIMIT_MS:
        raise BadInput(
            f"this host's clock says {format_instant(now)}, but the ledger received events at "
            f"{format_instant(received)}. {_OVERRIDE}"
        )
    on_server = state.ledger.database.current_time_ms()
    if on_server is not None and on_server < instant:
        raise BadInput(
            f"this host's clock says {format_instant(now)}, but the database's says "
            f"{format_instant(on_server)}. {_OVERRIDE}"
        )
    engines = [boot for boot in state.boots if boot.origin == "engine" and boot.heartbeat_ms]
    newest = {(boot.engine, boot.replica): boot for boot in engines}
    running = any(not boot.stopped and name not in state.retired for name, boot in newest.items())
    if running and (heard := max(boot.last_at for boot in engines)) < instant:
        raise BadInput(
            f"no engine has been heard since {format_instant(heard)}, and some have not stopped: their "
            f"records are late, or this host's clock ({format_instant(now)}) is fast. {_OVERRIDE}"
        )
