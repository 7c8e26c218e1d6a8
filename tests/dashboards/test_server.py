"""The command that serves the dashboards: where it listens, and which origins it accepts."""

import socket

import pytest

from tests.support.command import run
from tests.support.dashboard import DashboardServer

# Refuses and reports every DNS look-up and connection that would leave this host.
WATCHED = """
import sys
def watch(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo") and "127.0.0.1" not in str(arguments[:2]):
        print("REACHED OUT", event, arguments, flush=True)
        raise OSError("refused by the test")
sys.addaudithook(watch)
from cacheledger_app.cli.main import main
main()
"""


def test_a_page_of_another_origin_is_refused_with_no_look_up_of_this_hosts_address(home):
    def handshake(host, origin):
        lines = ["GET /_stcore/stream HTTP/1.1", f"Host: {host}", f"Origin: {origin}", "Upgrade: websocket"]
        lines += ["Connection: Upgrade", "Sec-WebSocket-Version: 13", f"Sec-WebSocket-Key: {'A' * 22}=="]
        with socket.create_connection(("127.0.0.1", dashboard.port)) as client:
            client.sendall("\r\n".join([*lines, "", ""]).encode())
            return int(client.recv(1024).split()[1])

    with DashboardServer(home, ("-c", WATCHED)) as dashboard:
        own = f"127.0.0.1:{dashboard.port}"
        assert handshake(own, dashboard.url) == 101
        assert handshake(own, "http://other.invalid") == 403
        assert handshake("other.invalid", "http://other.invalid") == 403
    assert "REACHED OUT" not in dashboard.log.read_text()


@pytest.mark.parametrize("address", ["0.0.0.0", "::", "other.invalid"])
def test_with_no_login_only_loopback_is_served(home, monkeypatch, address):
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("it went on to listen"))
    assert "loopback only" in run(home, "dashboard", "--address", address, status=2).stderr


def test_a_port_in_use_is_named(home):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"port {port}" in run(home, "dashboard", "--port", port, status=2).stderr
