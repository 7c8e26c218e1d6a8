"""Converts records to and from Kafka messages."""

from typing import Any

from cacheledger.clock import SYSTEM_CLOCK, Clock
from cacheledger.transport.record import Delivery, Record, oversize_reason

SENT_MS_HEADER = "cacheledger-sent-ms"
DAMAGE_HEADER = "cacheledger-damage"
_LOG_APPEND_TIME = 1


def to_message(delivery: Delivery, clock: Clock = SYSTEM_CLOCK) -> dict[str, Any]:
    """Returns the arguments for KafkaProducer.send. Spool damage is sent too, for the ledger to record."""
    record = delivery.record or Record(
        delivery.source, {DAMAGE_HEADER: f"{delivery.source}: {delivery.damage}"}, b""
    )
    headers = record.headers | {SENT_MS_HEADER: str(clock.now_ms())}
    return {
        "key": record.key.encode(),
        "value": record.data,
        "headers": [(name, value.encode()) for name, value in headers.items()],
    }


def to_delivery(message: Any, source: str, log: str) -> Delivery:
    """Converts a Kafka message. It never raises: a malformed message becomes a delivery with `damage`."""
    position = message.offset + 1
    try:
        key = (message.key or b"").decode()
        headers = {name: (value or b"").decode() for name, value in message.headers}
    except UnicodeDecodeError:
        return Delivery(source, log, position, None, "malformed record: its key or a header is not UTF-8")
    sent_ms = headers.pop(SENT_MS_HEADER, "")
    record = Record(key, headers, message.value or b"")
    reported_damage = headers.get(DAMAGE_HEADER, "")[:400].replace("\0", "\ufffd")
    if damage := reported_damage or oversize_reason(record):
        return Delivery(source, log, position, None, damage)
    timed = message.timestamp_type == _LOG_APPEND_TIME and sent_ms.isdecimal() and len(sent_ms) < 16
    return Delivery(source, log, position, record, None, int(sent_ms) - message.timestamp if timed else None)
