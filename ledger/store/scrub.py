"""Removes deleted rows from a database's files. Each function returns False if a long reader blocks it."""

import time

from sqlalchemy import Connection, text
from sqlalchemy.exc import OperationalError

from cacheledger.core.errors import Unavailable

_WAIT_MS, _TRIES = 1000, 5
_LOCK_NOT_AVAILABLE = "55P03"
_TABLES = ("vault", "switch_targets", "purge_targets")
_TABLE_FILES = text(
    """SELECT relfilenode AS file, age(relfrozenxid) < age(CAST(:mark AS xid)) AS past_mark
    FROM pg_class WHERE oid = ANY(CAST(:tables AS regclass[]))"""
)


def scrub_sqlite(connection: Connection) -> bool:
    connection.exec_driver_sql(f"PRAGMA busy_timeout = {_WAIT_MS}")
    # It fails at once, without waiting, while another connection is checkpointing.
    for _ in range(_TRIES):
        if not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one()[0]:
            return True
        time.sleep(0.1)
    return False


def scrub_postgresql(connection: Connection) -> bool:
    """Runs VACUUM FULL, because a plain VACUUM leaves deleted bytes in their pages.

    VACUUM FULL raises no error when it skips another role's table, or when it copies a deleted row that an
    older transaction might still read, so both are checked. A skipped table keeps its file. A table is frozen
    only up to the oldest such transaction, so `relfrozenxid` shows whether the deleted rows were dropped.
    """
    connection.exec_driver_sql(f"SET lock_timeout = {_WAIT_MS * _TRIES}")
    mark = connection.scalar(text("SELECT CAST(xid(pg_current_xact_id()) AS text)"))
    asked = {"mark": mark, "tables": list(_TABLES)}
    old_files = {each.file for each in connection.execute(_TABLE_FILES, asked)}
    for attempt in range(_TRIES):
        time.sleep(attempt * _WAIT_MS / 2000)
        try:
            connection.exec_driver_sql(f"VACUUM FULL {', '.join(_TABLES)}")
        except OperationalError as error:
            if getattr(error.orig, "sqlstate", None) != _LOCK_NOT_AVAILABLE:
                raise
            return False
        tables = connection.execute(_TABLE_FILES, asked).all()
        if any(each.file in old_files for each in tables):
            raise Unavailable(
                "the link is destroyed, but this PostgreSQL role may not clear the database's files; "
                "run the erasure again as the role that owns the ledger's tables"
            )
        if all(each.past_mark for each in tables):
            return True
    return False
