"""The dashboards while the ledger is empty, growing, altered or down; and the command that serves them."""

import signal
import socket
import sqlite3
from contextlib import closing

import pytest
from playwright.sync_api import expect

from cacheledger.home import Home
from ledger.ledger import Ledger
from tests.support.command import run
from tests.support.dashboard import DashboardServer, figure, fill, follow, press, rows, table
from tests.support.events import POLICY, exposure, hit, labels, send, start, store


def test_an_empty_ledger_says_how_to_connect_and_events_then_show_with_no_reload(ledger, page):
    with DashboardServer(ledger.home, live=True) as dashboard:
        dashboard.open(page)
        expect(page.get_by_text("Connect an engine.")).to_be_visible()
        send(ledger, [start(), hit("r1")])
        expect(figure(page, "requests")).to_have_text("1")
        send(ledger, [hit("r2")], first=5)
        expect(figure(page, "requests")).to_have_text("2")
        page.get_by_text("See what is missing").click()
        expect(page.get_by_text("events 2 to 4")).to_be_visible()
        expect(page.locator(".cl-answer .cl-value").first).to_contain_text("Cannot be ruled out")
        expect(page.get_by_text("Includes generated data")).to_have_count(0)


def test_an_event_that_arrives_does_not_wipe_what_is_being_typed(ledger, page):
    send(ledger, [start(), hit("r1")])
    with DashboardServer(ledger.home, live=True) as dashboard:
        dashboard.open(page, "lineage")
        page.get_by_role("textbox", name="Request").press_sequentially("r")
        send(ledger, [hit("r2", prompt=7)])
        expect(table(page, "Newest requests").get_by_role("row")).to_have_count(3)
        page.keyboard.type("2\n")
        expect(page.get_by_text("Computed: 7 tokens")).to_be_visible()


def test_users_text_stays_text_and_a_stored_finding_leads_to_its_writer(ledger, page):
    name = '<b id="x">bold</b> **strong** [link](/x) :red[a] & "b"'
    ledger.apply_policy(POLICY.replace('"Gamma"', f"'{name}'"), "policy", "test")
    secret = labels(owner="gamma")
    first = hit("r1", "gamma", project=name, model=name)
    send(ledger, [start(), store(of=secret), first, exposure(of=secret), hit("r2", cached=64)])
    with DashboardServer(ledger.home) as dashboard:
        for path in ("", "budgets", "exposures", "findings"):
            dashboard.open(page, path)
            expect(page.get_by_test_id("stMain")).to_contain_text(name)
            assert page.locator("#x, strong, a[href='/x']").count() == 0
        assert {row["Owner"] for row in rows(page, "Each finding")} == {name}
        stored = table(page, "Each finding").get_by_role("row").filter(has_text="Stored in the wrong place")
        follow(page, stored.get_by_role("link", name="r1"))
        expect(figure(page, "project")).to_have_text(name)


def test_an_entry_that_was_altered_fails_verification(ledger, page, tmp_path):
    send(ledger, [start(), hit(prompt=100)])
    ledger.sign()
    with Ledger(Home(tmp_path / "other")) as other:
        send(other, [start(), hit(prompt=999)])
    with DashboardServer(ledger.home) as dashboard:
        dashboard.open(page, "audit")
        fill(page, "Entry", "1")
        press(page, "Verify this entry")
        expect(page.get_by_text("Entry 1 is verified.")).to_be_visible()
        with closing(sqlite3.connect(ledger.home.folder / "ledger.db")) as database, database:
            database.execute("ATTACH ? AS other", [str(other.home.folder / "ledger.db")])
            for (trigger,) in database.execute(
                "SELECT name FROM sqlite_master WHERE type = 'trigger'"
            ).fetchall():
                database.execute(f"DROP TRIGGER main.{trigger}")
            forged = "SELECT data FROM other.bundles WHERE log = 'local'"
            database.execute(f"UPDATE main.bundles SET data = ({forged}) WHERE log = 'local'")
        press(page, "Verify this entry")
        expect(page.get_by_text("Entry 1 failed verification.")).to_be_visible()


def test_a_database_that_is_down_gives_a_plain_message_until_it_is_back(
    tmp_path, postgres, postgres_url, page
):
    home = Home(tmp_path / "home", postgres_url)
    with Ledger(home) as ledger:
        send(ledger, [start(), hit()])
    with DashboardServer(home, live=True) as dashboard:
        dashboard.open(page)
        postgres.stop()
        try:
            expect(page.get_by_text("The ledger cannot be read just now.")).to_be_visible()
            expect(figure(page, "requests")).to_have_count(0)
        finally:
            postgres.start()
        expect(figure(page, "requests")).to_have_text("1")
    assert "Traceback" not in dashboard.log.read_text()


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_ends_the_command_cleanly_with_a_page_open(ledger, page, how):
    send(ledger, [start(), hit()])
    with DashboardServer(ledger.home) as dashboard:
        dashboard.open(page)
        dashboard.process.send_signal(how)
        assert dashboard.process.wait(30) == 0
    assert "Traceback" not in dashboard.log.read_text()


# Refuses, and reports, every name look-up and connection, so that none could leave this host.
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
