"""Logging as lines of text or of JSON. Pass a line's structured values as `extra={"fields": {...}}`."""

import json
import logging
import os
from datetime import UTC, datetime

from cacheledger.core.errors import BadInput


def json_logs_enabled() -> bool:
    chosen = os.environ.get("CACHELEDGER_LOG_FORMAT", "").strip().lower() or "text"
    if chosen not in ("text", "json"):
        raise BadInput(f"CACHELEDGER_LOG_FORMAT is {chosen[:80]!r}; write text or json")
    return chosen == "json"


class JsonFormatter(logging.Formatter):
    def __init__(self, **constant_fields: object) -> None:
        super().__init__()
        self._constant_fields = constant_fields

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        line = {
            "time": time.replace("+00:00", "Z"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "process": record.process,
            "message": record.getMessage().strip(),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line | self._constant_fields | getattr(record, "fields", {}), default=str)


def json_handler(**constant_fields: object) -> logging.Handler:
    """Returns a handler that writes JSON to standard error, with these fields on every line."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter(**constant_fields))
    return handler


def start_logging(service: str, **constant_fields: object) -> None:
    """Configures the root logger. Call it only in a process of our own, never in a host's."""
    if json_logs_enabled():
        logging.basicConfig(level=logging.INFO, handlers=[json_handler(service=service, **constant_fields)])
        logging.captureWarnings(True)
    else:
        logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("alembic").setLevel(logging.ERROR)
    silence_kafka_logs()


def silence_kafka_logs() -> None:
    """kafka-python logs several lines a second all through an outage, which we report once."""
    logging.getLogger("kafka").setLevel(logging.CRITICAL)
