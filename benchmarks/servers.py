"""A real Kafka broker and a real PostgreSQL on loopback, as the tests start them."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.support import kafka, postgres


def missing() -> str | None:
    """What to install, if anything."""
    if not kafka.installed():
        return kafka.HOW_TO_GET
    return None if postgres.binaries() else postgres.HOW_TO_GET


@contextmanager
def running(scratch: Path) -> Iterator[tuple[kafka.Kafka, postgres.Postgres]]:
    with ExitStack() as stack:
        (scratch / "kafka").mkdir()
        broker, database = kafka.Kafka(scratch / "kafka"), postgres.Postgres()
        stack.callback(database.remove)
        stack.callback(broker.kill)
        broker.start()
        database.start()
        yield broker, database
