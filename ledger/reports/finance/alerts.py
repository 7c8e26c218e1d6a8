"""The report of budget alerts, newest first, with the state of each delivery."""

from collections import Counter, defaultdict
from typing import Any

from cacheledger.core.entries import ADMIN_LOG
from ledger.analytics.coverage import coverage
from ledger.analytics.reader import NO_FILTERS, Filters, LedgerReader
from ledger.reports.model import Column, Figure, Report, Table
from ledger.services.alerts import outbox
from ledger.services.alerts.model import ThresholdReached
from ledger.store import admin_log

_STATES = {
    "delivered": "Delivered",
    "pending": "Waiting",
    "failed": "Failed",
    "no_destination": "No destination",
}
_COLUMNS = (
    Column("at", "Fired", "time"),
    Column("name", "For"),
    Column("first_day", "Period from"),
    Column("threshold", "Threshold", "share"),
    Column("spent", "Spent then", "money", "The spend when the alert fired. Later rates do not change it."),
    Column("budget", "Budget", "money", detail=True),
    Column("unit", "Unit"),
    Column("destination", "To"),
    Column("status", "Delivery", "text", "A delivery keeps waiting while its destination is not set up."),
    Column("last_answer", "Last response"),
    Column("attempts", "Attempts", "count", detail=True),
    Column("tried_at", "Last attempt", "time", detail=True),
    Column("next_attempt", "Next attempt", "time", detail=True),
    Column("period", "Period", detail=True),
    Column("entity", "Entity", detail=True),
    Column("state", "State code", "text", "pending, delivered, failed or no_destination.", True),
    Column("alert", "Message id", "id", detail=True),
    Column("log", "Log", detail=True),
    Column("entry", "Entry", "id", detail=True),
)


def alerts_report(reader: LedgerReader, filters: Filters = NO_FILTERS) -> Report:
    """Has one row for each alert and destination. `filters.period` selects by when the alert fired."""
    limits = [limit for limit in (reader.viewer.entities, filters.entities or None) if limit is not None]
    deliveries = defaultdict(list)
    with reader.ledger.database.reading() as connection:
        fired = [
            each
            for each in admin_log.read(connection, ThresholdReached)
            if each.at in filters.period and all(each.act.target.entity in limit for limit in limits)
        ]
        for delivery in outbox.read(connection) if fired else ():
            deliveries[delivery.alert].append(delivery)
    rows = []
    for entry, at, _, alert in reversed(fired):
        row = {key: getattr(alert, key) for key in ("name", "spent", "unit", "period")}
        row |= {"at": at, "first_day": str(alert.first_day), "threshold": alert.threshold / 100}
        row |= {"budget": alert.amount, "entity": alert.target.entity, "alert": alert.id}
        sent = [_delivery_fields(each) for each in deliveries[alert.id]] or [_delivery_fields(None)]
        rows += [row | {"log": ADMIN_LOG, "entry": entry} | each for each in sent]
    states = Counter(row["state"] for row in rows)
    notes = {
        "pending": "Waiting alerts are sent while the ledger's background service runs.",
        "failed": "Some alerts could not be delivered. They can be sent again.",
        "no_destination": "To have alerts sent to a chat or a webhook, ask an engineer to set that up.",
    }
    empty = "No alert has fired. Thresholds are checked while the ledger's background service runs."
    return Report(
        "Budget alerts",
        coverage(reader, filters),
        [
            Figure("fired", "Alerts fired", len(fired)),
            Figure("pending", "Deliveries waiting", states["pending"]),
            Figure("failed", "Deliveries failed", states["failed"]),
        ],
        [Table("alerts", "Alerts", _COLUMNS, rows, empty)],
        [note for state, note in notes.items() if states[state]],
    )


def _delivery_fields(delivery: outbox.AlertDelivery | None) -> dict[str, Any]:
    state = delivery.state if delivery else "no_destination"
    row = {key: delivery and getattr(delivery, key) for key in ("destination", "attempts", "tried_at")}
    due_at = delivery.due_at if delivery and state == "pending" else None
    return row | {
        "state": state,
        "status": _STATES[state],
        "next_attempt": due_at,
        "last_answer": delivery and delivery.outcome,
    }
