"""Records as Kafka messages, and back."""

import time
from typing import Any

from cacheledger.transport.record import Delivery, Record, oversize_reason

SENT_MS_HEADER = "cacheledger-sent-ms"
DAMAGE_HEADER = "cacheledger-damage"
_LOG_APPEND_TIME = 1


def to_message(delivery: Delivery) -> dict[str, Any]:
    """Arguments for KafkaProducer.send. Damage in a spool travels too, so that the ledger learns of it."""
    record = delivery.record or Record(
        delivery.source, {DAMAGE_HEADER: f"{delivery.source}: {delivery.damage}"}, b""
    )
    headers = record.headers | {SENT_MS_HEADER: str(time.time_ns() // 1_000_000)}
    return {
        "key": record.key.encode(),
        "value": record.data,
        "headers": [(name, value.encode()) for name, value in headers.items()],
    }


def to_delivery(message: Any, source: str, log: str) -> Delivery:
    """Never raises, whatever a producer wrote."""
    position = message.offset + 1
    try:
        key = (message.key or b"").decode()
        headers = {name: (value or b"").decode() for name, value in message.headers}
    except UnicodeDecodeError:
        return Delivery(source, log, position, None, "malformed record: its key or a header is not UTF-8")
    sent_ms = headers.pop(SENT_MS_HEADER, "")
    record = Record(key, headers, message.value or b"")
    if damage := headers.get(DAMAGE_HEADER, "")[:400].replace("\0", "\ufffd") or oversize_reason(record):
        return Delivery(source, log, position, None, damage)
    timed = message.timestamp_type == _LOG_APPEND_TIME and sent_ms.isdecimal() and len(sent_ms) < 16
    return Delivery(source, log, position, record, None, int(sent_ms) - message.timestamp if timed else None)
