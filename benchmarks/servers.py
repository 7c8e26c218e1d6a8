"""A real Kafka broker and a real PostgreSQL on loopback. PostgreSQL syncs to disk, as in production."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.support import kafka, postgres


def missing() -> str | None:
    """Returns how to install the first server that is missing, or None."""
    if not kafka.installed():
        return kafka.HOW_TO_GET
    return None if postgres.binaries() else postgres.HOW_TO_GET


@contextmanager
def running(scratch: Path) -> Iterator[tuple[kafka.Kafka, postgres.Postgres]]:
    with ExitStack() as stack:
        (scratch / "kafka").mkdir()
        broker, database = kafka.Kafka(scratch / "kafka"), postgres.Postgres(fsync=True)
        stack.callback(database.remove)
        stack.callback(broker.kill)
        broker.start()
        database.start()
        yield broker, database
