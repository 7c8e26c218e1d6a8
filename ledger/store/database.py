"""Connections and transactions, the same on SQLite and PostgreSQL."""

import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from zlib import crc32

from filelock import FileLock
from sqlalchemy import URL, Connection, Table, create_engine, event, inspect, make_url, text
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, DatabaseError, InterfaceError, OperationalError, ProgrammingError

from cacheledger.core.errors import BadInput, Unavailable
from ledger.store.scrub import scrub_postgresql, scrub_sqlite
from ledger.store.shrinking import shrink_postgresql, shrink_sqlite
from ledger.store.storage import Storage

REVISION = "0006"
_LOCK_WAIT_S = 60
_IDLE_TIMEOUT_S = 30
_JOB_POLL_S = 0.2
_MIGRATION_LOCK = 0x6361636865
# With synchronous_commit off, a crash can lose entries that were signed. Any other value waits for the disk.
_FLUSH_ON_COMMIT = (
    "SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'"
)


class Database:
    """A SQLite or PostgreSQL database. Opening it migrates its schema to the current revision."""

    def __init__(self, url: str, storage: Storage | None = None) -> None:
        """`storage` is where its connections find the archive."""
        try:
            address = make_url(url)
        except (ArgumentError, ValueError):
            raise BadInput("the database URL is malformed; write postgresql://user@host/name") from None
        self.name = address.set(query={}).render_as_string(hide_password=True)
        self.embedded = address.get_backend_name() == "sqlite"
        self.read_only = False
        if self.embedded:
            if address.database in (None, "", ":memory:") or not Path(address.database).parent.is_dir():
                raise BadInput(
                    f"{self.name} names no file in a folder that exists; write sqlite:////path/ledger.db"
                )
            self._open_sqlite(address, Path(address.database))
        elif address.get_backend_name() in ("postgresql", "postgres"):
            address = address.set(drivername="postgresql+psycopg")
            self._engine = create_engine(
                address,
                isolation_level="READ COMMITTED",  # A writer must see what was committed before its lock.
                pool_pre_ping=True,
                # Behind a pooler, each transaction may get another session. So nothing is prepared, and
                # every setting and lock ends with its transaction.
                connect_args={"connect_timeout": 5, "client_encoding": "utf8", "prepare_threshold": None},
            )
            try:
                with self._translating_errors(), self._engine.connect() as connection:
                    encoding = connection.scalar(text("SHOW server_encoding"))
            except ProgrammingError:  # Its message may quote a password.
                raise BadInput(
                    f"the URL of {self.name} has an option that PostgreSQL does not take"
                ) from None
            if encoding not in ("UTF8", "SQL_ASCII"):  # SQL_ASCII stores any bytes unchanged.
                self.close()
                raise BadInput(f"{self.name} has the encoding {encoding}; create it with ENCODING 'UTF8'")
            self._migrate()
        else:
            raise BadInput(f"{self.name} is neither a SQLite nor a PostgreSQL database")
        self._engine.hide_parameters = True
        self._engine.update_execution_options(storage=storage)
        if self.read_only:
            with self.reading() as connection:
                lists_archive = inspect(connection).has_table("archive_files")
            self._engine.update_execution_options(lists_archive=lists_archive)

    def _open_sqlite(self, address: URL, path: Path) -> None:
        """A read-only copy is not migrated. Every revision has the same logs, so it can still be verified."""
        self.read_only = path.exists() and not (os.access(path, os.W_OK) and os.access(path.parent, os.W_OK))
        if self.read_only:
            self._engine = create_engine(address, creator=partial(_connect_read_only, path))
            return
        self._engine = create_engine(address, connect_args={"timeout": _LOCK_WAIT_S})
        event.listen(self._engine, "connect", _configure_sqlite)
        with FileLock(f"{path}.lock"):  # SQLite does not wait to enter WAL mode.
            self._migrate()

    def current_time_ms(self) -> int | None:
        """The time on the database server's clock, or None for SQLite, which has no clock of its own."""
        if self.embedded:
            return None
        with self.reading() as connection:
            return int(connection.scalar(text("SELECT extract(epoch FROM clock_timestamp()) * 1000")))

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """A read transaction on one snapshot of the database. It never blocks a writer."""
        with self._transaction(
            "BEGIN", "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY"
        ) as connection:
            yield connection

    @contextmanager
    def writing(self, *, brief: bool = False) -> Iterator[Connection]:
        """A write transaction, which is durable once the block ends.

        PostgreSQL aborts a `brief` one that stays idle, so that a hung host releases its locks.
        """
        if self.read_only:
            raise Unavailable(f"the database {self.name} is read-only, so nothing can be recorded")
        limit = f"; SET LOCAL idle_in_transaction_session_timeout = '{_IDLE_TIMEOUT_S}s'" if brief else ""
        with self._transaction("BEGIN IMMEDIATE", _FLUSH_ON_COMMIT + limit) as connection:
            yield connection

    @contextmanager
    def exclusive_job(self, job: str) -> Iterator[Callable[[], object]]:
        """Holds a lock on the named job across all processes and hosts. Other work is not blocked.

        Yields a function that raises Unavailable if the lock was lost along with the connection.
        """
        if self.embedded:
            with FileLock(f"{self._engine.url.database}.{job}.lock"):
                yield lambda: None
            return
        # A waiter keeps no transaction open, since behind a pooler enough of them would starve the holder.
        while True:
            with self.writing() as connection:
                if connection.scalar(
                    text("SELECT pg_try_advisory_xact_lock(:lock)"), {"lock": crc32(job.encode())}
                ):
                    # The last statement is never a query, whose snapshot would stay open and block a scrub.
                    check_lock = partial(
                        connection.exec_driver_sql, "SET LOCAL idle_in_transaction_session_timeout = 0"
                    )
                    check_lock()
                    yield check_lock
                    return
            time.sleep(_JOB_POLL_S)

    def scrub(self) -> bool:
        """Removes deleted links and pseudonyms from the database's own files, as far as a client can.

        It blocks writers, so if a long reader is in the way it soon gives up and returns False.
        """
        with self._translating_errors(), self._engine.connect() as connection:
            if not self.embedded:
                return scrub_postgresql(connection)
            connection.execution_options(isolation_level="AUTOCOMMIT")
            connection.detach()  # Its short lock timeout must not go back into the pool.
            return scrub_sqlite(connection)

    def shrink(self) -> int:
        """Rewrites the files if over half is free, and returns the bytes freed. Writers wait meanwhile."""
        with self._translating_errors(), self._engine.connect() as connection:
            if not self.embedded:
                return shrink_postgresql(connection)
            connection.execution_options(isolation_level="AUTOCOMMIT")
            connection.detach()
            return shrink_sqlite(connection)

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def _transaction(self, on_sqlite: str, on_postgresql: str) -> Iterator[Connection]:
        with self._translating_errors(), self._engine.begin() as connection:
            connection.exec_driver_sql(on_sqlite if self.embedded else on_postgresql)
            yield connection

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        try:
            yield
        except DatabaseError as error:
            # SQLite raises the base class itself for a file that is damaged or is not a database.
            bare = type(error) is DatabaseError
            if not (isinstance(error, OperationalError) or bare or error.connection_invalidated):
                raise
            cause = str(error.orig).strip().partition("\n")[0]
            raise Unavailable(f"the database {self.name} cannot be used: {cause}") from None
        except InterfaceError:
            raise Unavailable(f"the connection to the database {self.name} was lost") from None

    def _migrate(self) -> None:
        with self.reading() as connection:
            if _current_revision(connection) == REVISION:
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


def insert_if_absent(connection: Connection, table: Table) -> postgresql.Insert | sqlite.Insert:
    """An INSERT that skips rows whose key already exists."""
    if connection.dialect.name == "sqlite":
        return sqlite.insert(table).on_conflict_do_nothing()
    return postgresql.insert(table).on_conflict_do_nothing()


def _current_revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    revision: str | None = connection.scalar(text("SELECT version_num FROM alembic_version"))
    return revision


def _connect_read_only(path: Path) -> sqlite3.Connection:
    """SQLite indexes its write-ahead log in a file. If there is none, it keeps the index in memory."""
    shared = Path(f"{path}-shm").exists()
    options = (
        "mode=ro" if shared else "mode=ro&vfs=unix-none" if Path(f"{path}-wal").exists() else "immutable=1"
    )
    uri = f"{path.absolute().as_uri()}?{options}"
    connection = sqlite3.connect(uri, uri=True, isolation_level=None, check_same_thread=False)
    if not shared:
        connection.execute("PRAGMA locking_mode = EXCLUSIVE")
    return connection


def _configure_sqlite(connection: sqlite3.Connection, _: object) -> None:
    connection.isolation_level = None  # We begin transactions ourselves, to choose their locks.
    # On macOS, only `fullfsync` makes a commit reach the disk.
    for setting in ("journal_mode = WAL", "synchronous = FULL", "fullfsync = ON", "secure_delete = ON"):
        connection.execute(f"PRAGMA {setting}")
