"""Delivers what is due in the outbox. No transaction is open while it waits for a destination."""

import logging
import threading

from cacheledger.clock import now_ms
from cacheledger.core.times import DAY_MS
from ledger.ledger import Ledger
from ledger.services.alerts import outbox
from ledger.services.alerts.destinations import read_destinations
from ledger.services.alerts.http_post import post_message
from ledger.services.alerts.messages import build_message
from ledger.services.alerts.model import ThresholdReached
from ledger.store import admin_log, tables

CATCH_UP_MS = DAY_MS
"""A destination also gets alerts this recent that were recorded by a consumer that did not know of it."""

logger = logging.getLogger(__name__)


class AlertSender:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._alerts: dict[str, admin_log.RecordedAction[ThresholdReached]] = {}
        self._next_entry = 0

    def step(self, stop: threading.Event | None = None) -> int:
        """Says how many it delivered. A destination that fails is left until the next step."""
        destinations, database = read_destinations(self._ledger.home), self._ledger.database
        if not destinations:
            return 0
        with database.reading() as connection:
            for each in admin_log.read(connection, ThresholdReached, self._next_entry):
                self._alerts[each.act.id], self._next_entry = each, each.entry + 1
            recent = [each.act for each in self._alerts.values() if each.at > now_ms() - CATCH_UP_MS]
            held = outbox.read(connection, tables.outbox.c.alert.in_([each.id for each in recent[-10_000:]]))
        if missing := outbox.expected_deliveries(recent, destinations) - {each[:2] for each in held}:
            with database.writing() as connection:
                outbox.add(connection, missing, now_ms())
        with database.reading() as connection:
            due = [each for each in outbox.due(connection, now_ms()) if each.alert in self._alerts]
        delivered = 0
        for seen in sorted(due, key=lambda each: self._alerts[each.alert].entry):
            alert, destination = self._alerts[seen.alert], destinations.get(seen.destination)
            if not (destination and destination.accepts(alert.act.target.entity)) or (stop and stop.is_set()):
                continue
            with database.writing() as connection:
                claimed = outbox.claim(connection, seen, now_ms())
            if claimed:
                outcome = post_message(build_message(alert.act, alert.at), destination)
                with database.writing() as connection:
                    outbox.record_result(connection, claimed, outcome, now_ms())
                delivered += outcome.delivered
                if not outcome.delivered:
                    logger.warning("%s did not reach %s: %s", seen.alert, seen.destination, outcome.words)
                    del destinations[seen.destination]
        return delivered
