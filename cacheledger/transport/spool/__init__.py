"""The bounded disk spool: the embedded transport, and the buffer while Kafka is down."""

from cacheledger.transport.spool.layout import SpoolBusy
from cacheledger.transport.spool.source import SpoolSource
from cacheledger.transport.spool.writer import SpoolWriter

__all__ = ["SpoolBusy", "SpoolSource", "SpoolWriter"]
