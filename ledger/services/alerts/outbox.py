"""The alert outbox: one row per alert and destination. Any number of consumers may use it at once."""

import random
from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from sqlalchemy import ColumnElement, Connection, select, update

from ledger.services.alerts.destinations import AlertDestination
from ledger.services.alerts.http_post import PostResult
from ledger.services.alerts.model import ThresholdReached
from ledger.store.database import insert_if_absent
from ledger.store.tables import outbox

RETRY_DELAYS_S = (5, 60, 300, 1800, 7200, 18_000, 36_000, 72_000, 86_400)
MAX_ATTEMPTS = len(RETRY_DELAYS_S) + 1
LEASE_MS = 60_000
"""An attempt with no result after this long is retried, since its consumer has probably died."""
_GONE = 410


class AlertDelivery(NamedTuple):
    alert: str
    destination: str
    state: Literal["pending", "delivered", "failed"]
    attempts: int
    due_at: int
    tried_at: int | None
    outcome: str | None


def expected_deliveries(
    alerts: Iterable[ThresholdReached], destinations: Mapping[str, AlertDestination]
) -> set[tuple[str, str]]:
    return {
        (alert.id, name)
        for alert in alerts
        for name, each in destinations.items()
        if each.accepts(alert.target.entity)
    }


def add(connection: Connection, deliveries: Iterable[tuple[str, str]], now: int) -> None:
    """Queues (alert id, destination) pairs, skipping any that are already in the outbox."""
    rows = [AlertDelivery(*each, "pending", 0, now, None, None)._asdict() for each in sorted(deliveries)]
    if rows:
        connection.execute(insert_if_absent(connection, outbox), rows)


def read(connection: Connection, *conditions: ColumnElement[bool]) -> list[AlertDelivery]:
    query = select(outbox).where(*conditions).order_by(outbox.c.destination)
    return [AlertDelivery(*row) for row in connection.execute(query)]


def due(connection: Connection, now: int) -> list[AlertDelivery]:
    return read(connection, outbox.c.state == "pending", outbox.c.due_at <= now)


def claim(connection: Connection, seen: AlertDelivery, now: int) -> AlertDelivery | None:
    """Counts an attempt before it is made.

    Returns None if another consumer claimed the delivery first, or if no attempts are left.
    """
    if seen.attempts >= MAX_ATTEMPTS:
        _compare_and_set(connection, seen, seen._replace(state="failed"))
        return None
    claimed = seen._replace(
        attempts=seen.attempts + 1, due_at=now + LEASE_MS, tried_at=now, outcome="no answer yet"
    )
    return claimed if _compare_and_set(connection, seen, claimed) else None


def record_result(connection: Connection, claimed: AlertDelivery, result: PostResult, now: int) -> None:
    after = claimed._replace(outcome=result.description)
    if result.delivered:
        after = after._replace(state="delivered")
    elif result.status == _GONE or claimed.attempts >= MAX_ATTEMPTS:
        after = after._replace(state="failed")
    else:
        wait_s = max(RETRY_DELAYS_S[claimed.attempts - 1], min(result.retry_after_s, RETRY_DELAYS_S[-1]))
        after = after._replace(due_at=now + int(wait_s * random.uniform(1000, 1100)))
    _compare_and_set(connection, claimed, after)


def retry_failed(connection: Connection, now: int) -> int:
    """Resets the attempts of every failed delivery, and returns how many there were."""
    again = update(outbox).where(outbox.c.state == "failed").values(state="pending", attempts=0, due_at=now)
    return connection.execute(again).rowcount


def _compare_and_set(connection: Connection, before: AlertDelivery, after: AlertDelivery) -> bool:
    same = (
        outbox.c[key] == getattr(before, key)
        for key in ("alert", "destination", "state", "attempts", "due_at")
    )
    return connection.execute(update(outbox).where(*same).values(after._asdict())).rowcount == 1
