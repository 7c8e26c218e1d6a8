"""One row for each alert and destination. Any number of consumers may work on it at once."""

import random
from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from sqlalchemy import ColumnElement, Connection, select, update

from ledger.alerts.destinations import Destination
from ledger.alerts.model import ThresholdReached
from ledger.alerts.posting import Outcome
from ledger.store.database import insert_new
from ledger.store.tables import outbox

WAITS_S = (5, 60, 300, 1800, 7200, 18_000, 36_000, 72_000, 86_400)
ATTEMPTS = len(WAITS_S) + 1
LEASE_MS = 60_000
"""After this, an attempt whose consumer died is made again."""
_GONE = 410


class Delivery(NamedTuple):
    alert: str
    destination: str
    state: Literal["pending", "delivered", "failed"]
    attempts: int
    due_at: int
    tried_at: int | None
    outcome: str | None


def wanted(alerts: Iterable[ThresholdReached], to: Mapping[str, Destination]) -> set[tuple[str, str]]:
    return {
        (alert.id, name) for alert in alerts for name, each in to.items() if each.wants(alert.target.entity)
    }


def add(connection: Connection, deliveries: Iterable[tuple[str, str]], now: int) -> None:
    """Passes over any that is there already."""
    rows = [Delivery(*each, "pending", 0, now, None, None)._asdict() for each in sorted(deliveries)]
    if rows:
        connection.execute(insert_new(connection, outbox), rows)


def read(connection: Connection, *conditions: ColumnElement[bool]) -> list[Delivery]:
    query = select(outbox).where(*conditions).order_by(outbox.c.destination)
    return [Delivery(*row) for row in connection.execute(query)]


def due(connection: Connection, now: int) -> list[Delivery]:
    return read(connection, outbox.c.state == "pending", outbox.c.due_at <= now)


def claim(connection: Connection, seen: Delivery, now: int) -> Delivery | None:
    """Counts an attempt before it is made. None if another consumer was first, or none is left."""
    if seen.attempts >= ATTEMPTS:
        _change(connection, seen, seen._replace(state="failed"))
        return None
    claimed = seen._replace(
        attempts=seen.attempts + 1, due_at=now + LEASE_MS, tried_at=now, outcome="no answer yet"
    )
    return claimed if _change(connection, seen, claimed) else None


def settle(connection: Connection, claimed: Delivery, outcome: Outcome, now: int) -> None:
    after = claimed._replace(outcome=outcome.words)
    if outcome.delivered:
        after = after._replace(state="delivered")
    elif outcome.status == _GONE or claimed.attempts >= ATTEMPTS:
        after = after._replace(state="failed")
    else:
        wait_s = max(WAITS_S[claimed.attempts - 1], min(outcome.retry_after_s, WAITS_S[-1]))
        after = after._replace(due_at=now + int(wait_s * random.uniform(1000, 1100)))
    _change(connection, claimed, after)


def retry_failed(connection: Connection, now: int) -> int:
    """Gives each failed delivery its attempts afresh, and says how many there were."""
    again = update(outbox).where(outbox.c.state == "failed").values(state="pending", attempts=0, due_at=now)
    return connection.execute(again).rowcount


def _change(connection: Connection, before: Delivery, after: Delivery) -> bool:
    same = (
        outbox.c[key] == getattr(before, key)
        for key in ("alert", "destination", "state", "attempts", "due_at")
    )
    return connection.execute(update(outbox).where(*same).values(after._asdict())).rowcount == 1
