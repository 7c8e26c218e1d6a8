"""All uses of kafka-python's private API. Each has a test against a real broker."""

import logging
from collections.abc import Callable
from typing import Any

from kafka import errors
from kafka.protocol.sasl import SaslAuthenticateRequest


def watch_connections(network: Any, refusals: list[str], login_refused: Callable[[], str]) -> None:
    """Puts the cause of a refused connection in `refusals`. kafka-python reports a wrong password as a
    timeout.
    """
    manager = network._manager
    get_connection = manager.get_connection

    def record_refusal(error: BaseException) -> None:
        if isinstance(error, errors.SaslAuthenticationFailedError):
            refusals[:] = [login_refused()]
        elif isinstance(error, errors.UnsupportedSaslMechanismError):
            refusals[:] = ["the broker does not offer this SASL mechanism"]
        elif "CERTIFICATE_VERIFY_FAILED" in str(error):
            refusals[:] = ["the broker's certificate is not trusted for this host name; check cafile"]

    def watched(*arguments: Any, **options: Any) -> Any:
        connection = get_connection(*arguments, **options)
        if not connection.init_future.is_done:
            connection.init_future.add_errback(record_refusal)
        return connection

    manager.get_connection = watched


def keep_logins_out_of_logs() -> None:
    """At debug level kafka-python logs each request and its bytes, with any token or plain password."""
    logging.getLogger("kafka.protocol.parser").addFilter(_is_above_debug)
    logging.getLogger("kafka.net.connection").addFilter(_holds_no_login)


def _is_above_debug(record: logging.LogRecord) -> bool:
    return record.levelno > logging.DEBUG


def _holds_no_login(record: logging.LogRecord) -> bool:
    return not any(isinstance(each, SaslAuthenticateRequest) for each in record.args or ())


def close_without_flush(producer: Any) -> None:
    """Closes the producer without waiting for unsent records, which the spool still holds."""
    try:
        producer.close(timeout=0.2)
    except errors.KafkaError:  # kafka-python gives up at its flush, and would leave its threads running
        producer._sender.force_close()


def finish_joins_between_polls(consumer: Any) -> None:
    """Let a group join outlast the poll that began it.

    kafka-python 3.0 drops the result of a join that ends while no poll is waiting, which leaves a member
    that polls briefly with no partitions. Here the join runs to its end, and polls only wait for it.
    """
    coordinator, manager = consumer._coordinator, consumer._manager
    join: Any = None

    def ensure_active_group(timeout_ms: float | None = None) -> bool:
        nonlocal join
        if join is None or join.is_done:
            join = manager.call_soon(coordinator.ensure_active_group_async, None)
        try:
            return bool(manager.run(manager.wait_for, join, timeout_ms))
        except errors.KafkaTimeoutError:
            return False

    coordinator.ensure_active_group = ensure_active_group


def topic_identity(consumer: Any, topic: str) -> str:
    """Cluster id, topic and topic id (empty before Kafka 2.8), from the metadata that fetches use."""
    topic_id = consumer._cluster.topic_id(topic)
    return f"kafka:{consumer._cluster.cluster_id}:{topic}:{topic_id.hex if topic_id else ''}"


def is_connected(client: Any) -> bool:
    return any(connection.connected for connection in list(client._manager._conns.values()))
