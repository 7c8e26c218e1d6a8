"""Apache Kafka as the transport, chosen and configured by one URL."""

from ingest.transport.kafka.clients import KafkaUnavailable, client_settings, connect, ensure_topic
from ingest.transport.kafka.forwarder import Forwarder
from ingest.transport.kafka.source import KafkaSource
from ingest.transport.kafka.url import KafkaUrl

__all__ = [
    "Forwarder",
    "KafkaSource",
    "KafkaUnavailable",
    "KafkaUrl",
    "client_settings",
    "connect",
    "ensure_topic",
]
