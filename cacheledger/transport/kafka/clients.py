"""Creates kafka-python clients and topics from a Kafka URL."""

import ssl
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from functools import partial
from itertools import combinations
from typing import Any

from kafka import KafkaAdminClient, errors
from kafka.net.compat import KafkaNetClient

from cacheledger.core.errors import BadInput, Unavailable
from cacheledger.transport.kafka import internals, msk, oauth
from cacheledger.transport.kafka.url import KafkaUrl

CONNECT_TIMEOUT_MS = 5000
EVENTS_TOPIC_CONFIG = {
    # A setting that is left out takes the broker's default, which may be any of its values.
    "cleanup.policy": "delete",  # Compaction would keep only each engine's newest batch.
    "compression.type": "producer",  # kafka-python needs extra packages to read lz4 or snappy.
    "max.message.bytes": str(1024 * 1024 + 12),
    "message.timestamp.type": "LogAppendTime",
}
_SETTING_REFUSALS = (
    errors.InvalidConfigurationError,
    errors.InvalidRequestError,
    errors.PolicyViolationError,
)
_REFUSALS = (
    *_SETTING_REFUSALS,
    errors.AuthorizationError,
    errors.InvalidPartitionsError,
    errors.InvalidReplicationFactorError,
    errors.InvalidTopicError,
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
    if url.oauth:
        settings["sasl_oauth_token_provider"] = oauth.shared_provider(url.oauth)
    elif url.mechanism == "AWS_MSK_IAM":
        msk.require_aws_settings()
    elif url.mechanism:
        settings["sasl_plain_username"] = url.user
        settings["sasl_plain_password"] = url.password
    return settings


def connect(kind: Callable[..., Any], url: KafkaUrl, **settings: Any) -> Any:
    """Returns a connected kafka-python client of the class `kind`. Blocks for up to CONNECT_TIMEOUT_MS.

    Raises BadInput if the login is refused or a broker has an untrusted certificate, and KafkaUnavailable for
    any other failure.
    """
    settings = client_settings(url) | settings
    if url.mechanism:
        _prepare_login(url)
    networks: list[Any] = []
    refusals: list[str] = []

    def network(**config: Any) -> Any:
        networks.append(KafkaNetClient(**config))
        internals.watch_connections(networks[-1], refusals, partial(_login_refused, url))
        return networks[-1]

    try:
        return kind(**settings, kafka_client=network)
    except errors.KafkaError as error:
        for each in networks:  # a client that fails to start leaves its I/O thread running
            each.close()
        if refusals:
            raise BadInput(f"{url}: {refusals[0]}") from None
        raise KafkaUnavailable(f"{url} does not answer over {url.security}: {error}") from None


def ensure_topic(
    url: str | KafkaUrl,
    config: Mapping[str, str] = EVENTS_TOPIC_CONFIG,
    preferred: Mapping[str, str] | None = None,
) -> None:
    """Creates the URL's topic unless it exists, with `config` and as much of `preferred` as brokers allow.

    Raises BadInput if the brokers refuse, and KafkaUnavailable if they do not answer.
    """
    url = KafkaUrl.parse(url)
    retention = {} if url.retention_ms is None else {"retention.ms": str(url.retention_ms)}
    # With Kafka's default of 1, a leader that is alone acknowledges records, which then die with it.
    in_sync = {"min.insync.replicas": "2"} if (url.replication or 0) >= 3 else {}
    with closing(connect(KafkaAdminClient, url)) as admin:
        try:
            # Checking first lets an account with no right to create topics use one that exists.
            if admin.describe_topics([url.topic])[0]["error_code"]:
                with suppress(errors.TopicAlreadyExistsError):
                    _create_topic(admin, url, retention | dict(config), in_sync | dict(preferred or {}))
                admin.wait_for_topics([url.topic])
        except _REFUSALS as error:
            required = ", ".join(f"{name}={value}" for name, value in (retention | dict(config)).items())
            needs = f". It needs {required}" if isinstance(error, _SETTING_REFUSALS) else ""
            raise BadInput(
                f"{url}: the brokers refuse to create the topic: {type(error).__name__}{needs}"
            ) from None
        except errors.KafkaError as error:
            raise KafkaUnavailable(f"{url} could not be created: {type(error).__name__}") from None


def _create_topic(admin: Any, url: KafkaUrl, required: dict[str, str], preferred: dict[str, str]) -> None:
    """Each provider words its refusals differently, so this tries fewer and fewer preferred settings."""
    shape = {"num_partitions": url.partitions or -1, "replication_factor": url.replication or -1}
    for count in range(len(preferred), 0, -1):
        for chosen in combinations(preferred.items(), count):
            with suppress(*_SETTING_REFUSALS):
                admin.create_topics({url.topic: shape | {"configs": dict(chosen) | required}})
                return
    admin.create_topics({url.topic: shape | {"configs": required}})


def _prepare_login(url: KafkaUrl) -> None:
    """Gets the token or credentials here, because on kafka-python's thread a failure loses its cause."""
    internals.keep_logins_out_of_logs()
    try:
        if url.oauth:
            oauth.shared_provider(url.oauth).token()
        elif url.mechanism == "AWS_MSK_IAM":
            msk.require_aws_credentials()
    except BadInput as error:
        raise BadInput(f"{url}: {error}") from None
    except Unavailable as error:
        raise KafkaUnavailable(f"{url}: {error}") from None


def _login_refused(url: KafkaUrl) -> str:
    if url.oauth:
        oauth.shared_provider(url.oauth).renew_soon()
        return "the broker refused the token; check its audience, scope and expiry, and any extensions"
    if url.mechanism == "AWS_MSK_IAM":
        return "the broker refused the AWS identity; check the region, and its right to kafka-cluster:Connect"
    return "the broker refused the user or password"


def _tls_context(url: KafkaUrl) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=url.cafile)
        if url.certfile:
            context.load_cert_chain(url.certfile, url.keyfile, password="")  # never prompt
    except OSError as error:
        raise BadInput(f"{url}: cafile, certfile and keyfile must be unencrypted PEM: {error}") from None
    return context
