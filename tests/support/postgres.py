"""A real PostgreSQL cluster on loopback."""

import itertools
import os
import secrets
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psycopg

from tests.support.servers import Server, free_ports

HOW_TO_GET = "install PostgreSQL's server (apt-get install postgresql)"


def binaries():
    """The folder that holds `initdb`, or None. Debian keeps it off the PATH."""
    if found := shutil.which("initdb"):
        return Path(found).resolve().parent
    installed = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    newest = max(installed, key=lambda path: float(path.parts[-3]), default=None)
    return newest and newest.parent


class Postgres(Server):
    def __init__(self, fsync=False):
        """The tests crash the server but never the machine, so only benchmarks need `fsync`."""
        # PostgreSQL refuses to run as root, and another user cannot enter pytest's temporary folders.
        self.folder = Path(tempfile.mkdtemp(prefix="cacheledger-postgres-"))
        super().__init__(self.folder / "server.log")
        self._as_user = {"cwd": self.folder}
        if os.geteuid() == 0:
            shutil.chown(self.folder, "nobody")
            self._as_user["user"] = "nobody"
        [self.port] = free_ports(1)
        self._fsync = "on" if fsync else "off"
        self._numbers = itertools.count()
        password = secrets.token_hex(16)
        self._address = f"ledger:{password}@127.0.0.1:{self.port}"
        (self.folder / "password").write_text(password)
        (self.folder / "password").chmod(0o644)
        options = "-D data -U ledger -A scram-sha-256 --pwfile password -E UTF8 --no-locale --no-sync"
        subprocess.run(
            [binaries() / "initdb", *options.split()], check=True, stdout=subprocess.DEVNULL, **self._as_user
        )

    def start(self):
        command = [binaries() / "postgres", "-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        command += ["-c", f"fsync={self._fsync}"]
        self.launch(command, self._answers, **self._as_user)

    def stop(self):
        """Disconnect every client and shut down cleanly."""
        self.end(signal.SIGINT)

    def kill(self):
        """Stop as a crash would: the next start recovers from the write-ahead log."""
        self.end(signal.SIGQUIT)

    def remove(self):
        self.kill()
        shutil.rmtree(self.folder)

    def create_database(self):
        """Make an empty database and return its SQLAlchemy URL."""
        name = f"test_{next(self._numbers)}"
        self._execute(f"CREATE DATABASE {name}")
        return f"postgresql+psycopg://{self._address}/{name}"

    def _execute(self, statement):
        with psycopg.connect(f"postgresql://{self._address}/postgres", autocommit=True) as connection:
            connection.execute(statement)

    def _answers(self):
        try:
            self._execute("SELECT 1")
        except psycopg.OperationalError:
            return False
        return True
