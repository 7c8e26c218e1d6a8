"""Connections and transactions, the same on SQLite and PostgreSQL."""

import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from zlib import crc32

from filelock import FileLock
from sqlalchemy import Connection, Table, create_engine, event, inspect, make_url, text
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, DatabaseError, InterfaceError, OperationalError, ProgrammingError

from ledger.core.errors import BadInput, Unavailable

REVISION = "0001"
_LOCK_WAIT_S = 60
_SILENCE_S = 30
_SCRUB_WAIT_MS, _SCRUB_TRIES = 1000, 5
_LOCK_NOT_AVAILABLE = "55P03"
_MIGRATION_LOCK = 0x6361636865


class Database:
    """Opening one brings its schema up to date."""

    def __init__(self, url: str) -> None:
        try:
            address = make_url(url)
        except (ArgumentError, ValueError):
            raise BadInput("the database URL is malformed; write postgresql://user@host/name") from None
        self.name = address.set(query={}).render_as_string(hide_password=True)
        self.embedded = address.get_backend_name() == "sqlite"
        if self.embedded:
            if address.database in (None, "", ":memory:") or not Path(address.database).parent.is_dir():
                raise BadInput(
                    f"{self.name} names no file in a folder that exists; write sqlite:////path/ledger.db"
                )
            self._engine = create_engine(address, connect_args={"timeout": _LOCK_WAIT_S})
            event.listen(self._engine, "connect", _configure_sqlite)
            with FileLock(f"{address.database}.lock"):  # SQLite does not wait to enter WAL mode.
                self._migrate()
        elif address.get_backend_name() in ("postgresql", "postgres"):
            address = address.set(drivername="postgresql+psycopg")
            self._engine = create_engine(address, pool_pre_ping=True, connect_args={"connect_timeout": 5})
            try:
                with self._available():
                    self._engine.connect().close()
            except ProgrammingError:  # Its message may quote a password.
                raise BadInput(
                    f"the URL of {self.name} has an option that PostgreSQL does not take"
                ) from None
            self._migrate()
        else:
            raise BadInput(f"{self.name} is neither a SQLite nor a PostgreSQL database")
        self._engine.hide_parameters = True

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """One unchanging view of the database, which never blocks a writer."""
        with self._transaction(
            "BEGIN", "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY"
        ) as connection:
            yield connection

    @contextmanager
    def writing(self, *, brief: bool = False) -> Iterator[Connection]:
        """All or nothing, and durable once the block ends.

        PostgreSQL ends a `brief` one that falls silent, so that a host which hangs frees its locks.
        """
        limit = f"SET LOCAL idle_in_transaction_session_timeout = '{_SILENCE_S}s'" if brief else None
        with self._transaction("BEGIN IMMEDIATE", limit) as connection:
            yield connection

    @contextmanager
    def alone(self, job: str) -> Iterator[Callable[[], object]]:
        """Waits until no process, on any host, is at this job. Other work is not held up.

        It gives a check, which raises Unavailable if the turn was lost with the connection.
        """
        if self.embedded:
            with FileLock(f"{self._engine.url.database}.{job}.lock"):
                yield lambda: None
            return
        with self.writing() as connection:
            connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
            connection.execute(text("SELECT pg_advisory_xact_lock(:lock)"), {"lock": crc32(job.encode())})
            yield lambda: connection.exec_driver_sql("SELECT 1")

    def scrub(self) -> bool:
        """Removes deleted links and pseudonyms from the database's own files, as far as a client can.

        Writers wait meanwhile, so it soon gives up on a reader that is in its way, and returns False.
        """
        with self._available(), self._engine.connect() as connection:
            connection.execution_options(isolation_level="AUTOCOMMIT")
            connection.detach()  # Its short patience must not return to the pool.
            run = connection.exec_driver_sql
            if self.embedded:
                run(f"PRAGMA busy_timeout = {_SCRUB_WAIT_MS}")
                # It fails at once, without waiting, while another connection is checkpointing.
                for _ in range(_SCRUB_TRIES):
                    if not run("PRAGMA wal_checkpoint(TRUNCATE)").one()[0]:
                        return True
                    time.sleep(0.1)
                return False
            run(f"SET lock_timeout = {_SCRUB_WAIT_MS * _SCRUB_TRIES}")
            try:
                # A plain VACUUM leaves the bytes in their pages, and the statistics quote sampled rows.
                run("VACUUM (FULL, ANALYZE) vault, switch_targets, purge_targets")
            except OperationalError as error:
                if getattr(error.orig, "sqlstate", None) != _LOCK_NOT_AVAILABLE:
                    raise
                return False
            return True

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _transaction(self, on_sqlite: str, on_postgresql: str | None) -> Iterator[Connection]:
        with self._available(), self._engine.begin() as connection:
            if statement := on_sqlite if self.embedded else on_postgresql:
                connection.exec_driver_sql(statement)
            yield connection

    @contextmanager
    def _available(self) -> Iterator[None]:
        try:
            yield
        except DatabaseError as error:
            # The bare class is how SQLite says that a file is damaged or is no database.
            bare = type(error) is DatabaseError
            if not (isinstance(error, OperationalError) or bare or error.connection_invalidated):
                raise
            cause = str(error.orig).strip().partition("\n")[0]
            raise Unavailable(f"the database {self.name} cannot be used: {cause}") from None
        except InterfaceError:
            raise Unavailable(f"the connection to the database {self.name} was lost") from None

    def _migrate(self) -> None:
        with self.reading() as connection:
            if _revision(connection) == REVISION:
                return
        from alembic import command, util  # Slow to import, and seldom needed.
        from alembic.config import Config

        config = Config()
        config.set_main_option(
            "script_location", str(Path(__file__).parent / "migrations").replace("%", "%%")
        )
        with self.writing() as connection:
            if not self.embedded:
                connection.execute(text("SELECT pg_advisory_xact_lock(:lock)"), {"lock": _MIGRATION_LOCK})
            config.attributes["connection"] = connection
            try:
                command.upgrade(config, "head")
            except util.CommandError:
                raise BadInput(
                    f"{self.name} was written by a newer cacheledger, or by another program"
                ) from None


def insert_new(connection: Connection, table: Table) -> postgresql.Insert | sqlite.Insert:
    """An INSERT that passes over rows whose key is already there."""
    if connection.dialect.name == "sqlite":
        return sqlite.insert(table).on_conflict_do_nothing()
    return postgresql.insert(table).on_conflict_do_nothing()


def _revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    revision: str | None = connection.scalar(text("SELECT version_num FROM alembic_version"))
    return revision


def _configure_sqlite(connection: sqlite3.Connection, _: object) -> None:
    connection.isolation_level = None  # We begin transactions ourselves, to choose their locks.
    for setting in ("journal_mode = WAL", "synchronous = FULL", "secure_delete = ON"):
        connection.execute(f"PRAGMA {setting}")
