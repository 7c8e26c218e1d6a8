"""Finds the moments at which a consumer is worth killing."""

import signal
import sqlite3
import time
from contextlib import closing

from kafka.admin import MemberToRemove
from sqlalchemy import text

from tests.faults.fleet import TIMEOUT_S

_WRITING = text(
    "SELECT count(*) FROM pg_stat_activity "
    "WHERE application_name = :name AND state = 'idle in transaction' AND backend_xid IS NOT NULL"
)


def freeze_in_a_write(fleet, consumers):
    """Stops one of them while it has a write transaction open, and returns it."""
    deadline = time.monotonic() + TIMEOUT_S
    while time.monotonic() < deadline:
        consumer = fleet.random.choice(consumers)
        assert consumer.process.is_alive(), consumer.log.read_text()[-3000:]
        if _is_writing(fleet, consumer):
            consumer.signal(signal.SIGSTOP)
            time.sleep(0.01)  # for a commit that is already on its way
            if _is_writing(fleet, consumer):
                return consumer
            consumer.signal(signal.SIGCONT)
        time.sleep(fleet.random.uniform(0, 0.02))
    raise AssertionError("no consumer was seen to write")


def group(fleet, admin):
    return admin.describe_groups([fleet.url.group])[fleet.url.group]


def is_rebalancing(fleet, admin):
    return group(fleet, admin)["group_state"].endswith("Rebalance")


def expel_members(fleet, admin):
    """Spares the wait for a dead member's session to end. The living find out later, and join again."""
    if members := [MemberToRemove(member_id=each["member_id"]) for each in group(fleet, admin)["members"]]:
        admin.remove_group_members(fleet.url.group, members)


def _is_writing(fleet, consumer):
    if not fleet.ledger.database.embedded:
        with fleet.ledger.database.reading() as connection:
            return connection.scalar(_WRITING, {"name": consumer.log.stem})
    with closing(sqlite3.connect(fleet.home.folder / "ledger.db", 0, isolation_level=None)) as connection:
        try:
            connection.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError:
            return True
    return False
