"""A real PgBouncer in transaction mode, on loopback, in front of the tests' PostgreSQL."""

import os
import shutil
import signal

from sqlalchemy import make_url

from tests.support.servers import Server, free_ports

HOW_TO_GET = "install PgBouncer (apt-get install pgbouncer)"
POOL_SIZE = 4
# Round robin gives each transaction another session, as a busy pool does.
SETTINGS = """
[databases]
* = host=127.0.0.1 port={server.port}

[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = scram-sha-256
auth_file = {users}
pool_mode = transaction
default_pool_size = {size}
server_round_robin = 1
log_connections = 0
log_disconnections = 0
"""


def binary():
    return shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")


class PgBouncer(Server):
    def __init__(self, folder, database_url):
        """`url` is `database_url` by way of the pooler."""
        super().__init__(folder / "pgbouncer.log")
        server, [port] = make_url(database_url), free_ports(1)
        self.url = server.set(port=port).render_as_string(hide_password=False)
        users, self._settings = folder / "users.txt", folder / "pgbouncer.ini"
        users.write_text(f'"{server.username}" "{server.password}"\n')
        self._settings.write_text(SETTINGS.format(server=server, port=port, users=users, size=POOL_SIZE))

    def start(self):
        as_user = ["--user", "nobody"] if os.geteuid() == 0 else []  # It refuses to run as root.
        self.launch([binary(), *as_user, self._settings], lambda: b"process up" in self.log.read_bytes())

    def kill(self):
        self.end(signal.SIGKILL)
