"""The bounded disk spool: the embedded transport, and the buffer while Kafka is down."""

from ingest.transport.spool.folder import SpoolBusy
from ingest.transport.spool.source import SpoolSource
from ingest.transport.spool.writer import SpoolWriter

__all__ = ["SpoolBusy", "SpoolSource", "SpoolWriter"]
