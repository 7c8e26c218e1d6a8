"""What a person can do with alerts: send the failed ones again, and test a destination."""

import secrets

from cacheledger.core.errors import NotFound
from ledger.access import Principal
from ledger.ledger import Ledger
from ledger.services.alerts import outbox
from ledger.services.alerts.destinations import destinations_file, read_destinations
from ledger.services.alerts.http_post import PostResult, post_message
from ledger.services.alerts.messages import AlertMessage
from ledger.services.alerts.model import AlertsResent
from ledger.services.transaction import admin_transaction


def resend_failed_alerts(ledger: Ledger, principal: Principal) -> int:
    """Queues every failed delivery again, under its original message id, and returns how many there were."""
    principal.require("finance", None)
    with admin_transaction(ledger, principal) as transaction:
        if deliveries := outbox.retry_failed(transaction.connection, ledger.clock.now_ms()):
            transaction.record(AlertsResent(deliveries))
    return deliveries


def ping_destination(ledger: Ledger, principal: Principal, name: str) -> PostResult:
    """Posts a test message to a destination in alerts.toml, and waits for the result. Nothing is recorded."""
    principal.require("finance", None)
    destinations = read_destinations(ledger.home)
    if name not in destinations:
        raise NotFound(
            f"{destinations_file(ledger.home).name} has no destination {name!r}; "
            f"it has: {', '.join(destinations) or 'none'}"
        )
    now = ledger.clock.now_ms()
    text = "A test from cacheledger: budget alerts will arrive here."
    message = AlertMessage(f"ping_{secrets.token_hex(12)}", "ping", now, text, {})
    return post_message(message, destinations[name], now)
