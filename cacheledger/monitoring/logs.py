"""Logs as lines of text, or of JSON. A line's figures go in `extra={"fields": {...}}`."""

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
    def __init__(self, **always: object) -> None:
        super().__init__()
        self._always = always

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
        return json.dumps(line | self._always | getattr(record, "fields", {}), default=str)


def json_handler(**always: object) -> logging.Handler:
    """To standard error, with these fields on every line."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonFormatter(**always))
    return handler


def start_logging(service: str, **always: object) -> None:
    """For a process of our own."""
    if json_logs_enabled():
        logging.basicConfig(level=logging.INFO, handlers=[json_handler(service=service, **always)])
        logging.captureWarnings(True)
    else:
        logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("alembic").setLevel(logging.ERROR)
    silence_kafka_logs()


def silence_kafka_logs() -> None:
    """kafka-python logs several lines a second all through an outage, which we report once."""
    logging.getLogger("kafka").setLevel(logging.CRITICAL)
