"""What the ledger itself knows of the time, for acts that must not rest on one host's clock."""

from cacheledger.core.boots import SKEW_LIMIT_MS
from cacheledger.core.errors import BadInput
from cacheledger.core.times import format_instant
from ledger.analytics.reader import LedgerReader
from ledger.ledger import Ledger

_OVERRIDE = "If this host's clock is right, pass --trust-clock"


def erasure_time(ledger: Ledger) -> int:
    """The latest time on any clock that may have dated an event which is still on its way.

    An erasure covers the events up to its time. With a slow clock's, one from just before would link the
    person again.
    """
    times = [ledger.clock.now_ms(), ledger.database.current_time_ms() or 0]
    for boot in ledger.boots():
        times.append(boot.last_received)
        if boot.missing or not boot.stopped:
            times.append(boot.last_at)
    return max(times)


def check_time_has_passed(reader: LedgerReader, instant: int) -> None:
    """Raises BadInput unless the ledger agrees with this host's clock that the instant is past."""
    now, received = reader.now, max((boot.last_received for boot in reader.boots), default=0)
    if received - now > SKEW_LIMIT_MS:
        raise BadInput(
            f"this host's clock says {format_instant(now)}, but the ledger received events at "
            f"{format_instant(received)}. {_OVERRIDE}"
        )
    on_server = reader.ledger.database.current_time_ms()
    if on_server is not None and on_server < instant:
        raise BadInput(
            f"this host's clock says {format_instant(now)}, but the database's says "
            f"{format_instant(on_server)}. {_OVERRIDE}"
        )
    engines = [boot for boot in reader.boots if boot.origin == "engine" and boot.heartbeat_ms]
    newest = {(boot.engine, boot.replica): boot for boot in engines}
    running = any(not boot.stopped and name not in reader.retired for name, boot in newest.items())
    if running and (heard := max(boot.last_at for boot in engines)) < instant:
        raise BadInput(
            f"no engine has been heard since {format_instant(heard)}, and some have not stopped: the "
            f"consumer is behind, or this host's clock ({format_instant(now)}) is fast. {_OVERRIDE}"
        )
