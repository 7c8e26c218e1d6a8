"""The alerts that have fired, newest first, and how each one's delivery stands."""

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
    Column("spent", "Spent then", "money", "When the alert fired. Later rates do not change it."),
    Column("budget", "Budget", "money", detail=True),
    Column("unit", "Unit"),
    Column("destination", "To"),
    Column("status", "Delivery"),
    Column("last_answer", "Last answer"),
    Column("attempts", "Attempts", "count", detail=True),
    Column("tried_at", "Last attempt", "time", detail=True),
    Column("next_attempt", "Next attempt", "time", detail=True),
    Column("period", "Period", detail=True),
    Column("entity", "Entity", detail=True),
    Column("state", "State code", detail=True),
    Column("alert", "Message id", "id", detail=True),
    Column("log", "Log", detail=True),
    Column("entry", "Entry", "id", detail=True),
)


def alerts_report(reader: LedgerReader, filters: Filters = NO_FILTERS) -> Report:
    """One row for each alert and destination. `filters.period` is when they fired."""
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
    for entry, at, _, act in reversed(fired):
        row = {key: getattr(act, key) for key in ("name", "spent", "unit", "period")}
        row |= {"at": at, "first_day": str(act.first_day), "threshold": act.threshold / 100}
        row |= {"budget": act.amount, "entity": act.target.entity, "alert": act.id}
        sent = [_delivery_fields(each) for each in deliveries[act.id]] or [_delivery_fields(None)]
        rows += [row | {"log": ADMIN_LOG, "entry": entry} | each for each in sent]
    states = Counter(row["state"] for row in rows)
    notes = {
        "pending": "A running consumer sends what is waiting, to the destinations in its alerts.toml.",
        "failed": "Send the failed alerts again with: cacheledger budgets resend",
        "no_destination": "To have alerts sent, name a webhook or a chat in the home's alerts.toml.",
    }
    empty = "No alert has fired. Thresholds are checked while a consumer runs."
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


def _delivery_fields(of: outbox.AlertDelivery | None) -> dict[str, Any]:
    state = of.state if of else "no_destination"
    row = {key: of and getattr(of, key) for key in ("destination", "attempts", "tried_at")}
    due_at = of.due_at if of and state == "pending" else None
    return row | {
        "state": state,
        "status": _STATES[state],
        "next_attempt": due_at,
        "last_answer": of and of.outcome,
    }
