"""Apache Kafka as the transport, chosen and configured by one URL."""

from cacheledger.transport.kafka.clients import KafkaUnavailable, client_settings, connect, ensure_topic
from cacheledger.transport.kafka.forwarder import Forwarder
from cacheledger.transport.kafka.source import KafkaSource
from cacheledger.transport.kafka.url import KafkaUrl

__all__ = [
    "Forwarder",
    "KafkaSource",
    "KafkaUnavailable",
    "KafkaUrl",
    "client_settings",
    "connect",
    "ensure_topic",
]
