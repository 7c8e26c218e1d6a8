"""Creates kafka-python clients and topics from a Kafka URL."""

import ssl
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from typing import Any

from kafka import KafkaAdminClient, errors
from kafka.net.compat import KafkaNetClient

from cacheledger.core.errors import BadInput
from cacheledger.transport.kafka import internals
from cacheledger.transport.kafka.url import KafkaUrl

CONNECT_TIMEOUT_MS = 5000
EVENTS_TOPIC_CONFIG = {
    # A setting that is left out takes the broker's default, which may be any of its values.
    "cleanup.policy": "delete",  # Compaction would keep only each engine's newest batch.
    "compression.type": "producer",  # kafka-python needs extra packages to read lz4 or snappy.
    "max.message.bytes": str(1024 * 1024 + 12),
    "message.timestamp.type": "LogAppendTime",
}
_REFUSALS = (
    errors.AuthorizationError,
    errors.InvalidConfigurationError,
    errors.InvalidPartitionsError,
    errors.InvalidReplicationFactorError,
    errors.InvalidTopicError,
    errors.PolicyViolationError,
)


class KafkaUnavailable(Exception):
    """The brokers did not answer. Trying again later may work."""


def client_settings(url: str | KafkaUrl) -> dict[str, Any]:
    """Keyword arguments that kafka-python's producer, consumer and admin client all accept."""
    url = KafkaUrl.parse(url)
    settings: dict[str, Any] = {
        "bootstrap_servers": list(url.servers),
        "client_id": "cacheledger",
        "security_protocol": url.security,
        "bootstrap_timeout_ms": CONNECT_TIMEOUT_MS,
        "request_timeout_ms": 10_000,
        "reconnect_backoff_max_ms": 1000,
        "metadata_max_age_ms": 2000,  # how soon an added partition is noticed
    }
    if url.security.endswith("SSL"):
        settings["ssl_context"] = _tls_context(url)
    if url.mechanism:
        settings["sasl_mechanism"] = url.mechanism
        settings["sasl_plain_username"] = url.user
        settings["sasl_plain_password"] = url.password
    return settings


def connect(kind: Callable[..., Any], url: KafkaUrl, **settings: Any) -> Any:
    """Returns a connected kafka-python client of the class `kind`. Blocks for up to CONNECT_TIMEOUT_MS.

    Raises BadInput if a broker refuses the login or has an untrusted certificate, and KafkaUnavailable for
    any other failure.
    """
    networks: list[Any] = []
    refusals: list[str] = []

    def network(**config: Any) -> Any:
        networks.append(KafkaNetClient(**config))
        internals.watch_connections(networks[-1], refusals)
        return networks[-1]

    try:
        return kind(**client_settings(url) | settings, kafka_client=network)
    except errors.KafkaError as error:
        for each in networks:  # a client that fails to start leaves its I/O thread running
            each.close()
        if refusals:
            raise BadInput(f"{url}: {refusals[0]}") from None
        raise KafkaUnavailable(f"{url} does not answer over {url.security}: {error}") from None


def ensure_topic(url: str | KafkaUrl, config: Mapping[str, str] = EVENTS_TOPIC_CONFIG) -> None:
    """Create the URL's topic with `config` unless it exists. An existing topic is left as it is.

    Raises BadInput if the brokers refuse, and KafkaUnavailable if they do not answer.
    """
    url = KafkaUrl.parse(url)
    retention = {} if url.retention_ms is None else {"retention.ms": str(url.retention_ms)}
    wanted = {
        "num_partitions": url.partitions or -1,
        "replication_factor": url.replication or -1,
        "configs": retention | dict(config),
    }
    with closing(connect(KafkaAdminClient, url)) as admin:
        try:
            # Checking first lets an account with no right to create topics use one that exists.
            if admin.describe_topics([url.topic])[0]["error_code"]:
                with suppress(errors.TopicAlreadyExistsError):
                    admin.create_topics({url.topic: wanted})
                admin.wait_for_topics([url.topic])
        except _REFUSALS as error:
            raise BadInput(f"{url}: the brokers refuse to create the topic: {type(error).__name__}") from None
        except errors.KafkaError as error:
            raise KafkaUnavailable(f"{url} could not be created: {type(error).__name__}") from None


def _tls_context(url: KafkaUrl) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=url.cafile)
        if url.certfile:
            context.load_cert_chain(url.certfile, url.keyfile, password="")  # never prompt
    except OSError as error:
        raise BadInput(f"{url}: cafile, certfile and keyfile must be unencrypted PEM: {error}") from None
    return context
