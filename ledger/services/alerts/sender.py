"""Sends the outbox's due deliveries. No transaction is open while it waits for a destination."""

import logging
import threading

from cacheledger.core.times import DAY_MS
from cacheledger.outages import OutageLog
from ledger.ledger import Ledger
from ledger.services.alerts import outbox
from ledger.services.alerts.destinations import AlertDestination, read_destinations
from ledger.services.alerts.http_post import post_message
from ledger.services.alerts.messages import build_message
from ledger.services.alerts.model import ThresholdReached
from ledger.store import admin_log, tables

CATCH_UP_MS = DAY_MS
"""A new destination also gets the alerts of this recent past, which were recorded without it."""

logger = logging.getLogger(__name__)


class AlertSender:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._alerts: dict[str, admin_log.RecordedAction[ThresholdReached]] = {}
        self._next_entry = 0
        self._outages: dict[str, OutageLog] = {}

    def step(self, stop: threading.Event | None = None) -> int:
        """Returns how many alerts it delivered. A destination that fails is skipped until the next step."""
        destinations = read_destinations(self._ledger.home)
        if not destinations:
            return 0
        self._queue_recent(destinations)
        return self._send_due(destinations, stop)

    def _queue_recent(self, destinations: dict[str, AlertDestination]) -> None:
        """Reads the new alerts, and queues each recent one for the destinations that it lacks."""
        database, clock = self._ledger.database, self._ledger.clock
        with database.reading() as connection:
            for each in admin_log.read(connection, ThresholdReached, self._next_entry):
                self._alerts[each.act.id], self._next_entry = each, each.entry + 1
            recent = [each.act for each in self._alerts.values() if each.at > clock.now_ms() - CATCH_UP_MS]
            queued = outbox.read(
                connection, tables.outbox.c.alert.in_([each.id for each in recent[-10_000:]])
            )
        if missing := outbox.expected_deliveries(recent, destinations) - {each[:2] for each in queued}:
            with database.writing() as connection:
                outbox.add(connection, missing, clock.now_ms())

    def _send_due(self, destinations: dict[str, AlertDestination], stop: threading.Event | None) -> int:
        database, clock = self._ledger.database, self._ledger.clock
        with database.reading() as connection:
            due = [each for each in outbox.due(connection, clock.now_ms()) if each.alert in self._alerts]
        delivered = 0
        for delivery in sorted(due, key=lambda each: self._alerts[each.alert].entry):
            alert, destination = self._alerts[delivery.alert], destinations.get(delivery.destination)
            if not (destination and destination.accepts(alert.act.target.entity)) or (stop and stop.is_set()):
                continue
            with database.writing() as connection:
                claimed = outbox.claim(connection, delivery, clock.now_ms())
            if not claimed:
                continue
            result = post_message(build_message(alert.act, alert.at), destination, clock.now_ms())
            with database.writing() as connection:
                outbox.record_result(connection, claimed, result, clock.now_ms())
            if result.delivered:
                delivered += 1
                self._outage_log(delivery.destination).succeeded()
            else:
                self._outage_log(delivery.destination).failed(result.description)
                del destinations[delivery.destination]
        return delivered

    def _outage_log(self, name: str) -> OutageLog:
        if name not in self._outages:
            failing, recovered = f"alerts are not reaching {name}", f"alerts are reaching {name} again"
            self._outages[name] = OutageLog(logger, failing, recovered)
        return self._outages[name]
