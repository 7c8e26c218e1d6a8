import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from cacheledger.core.entries import CheckpointsDeposited
from cacheledger.core.keys import Key
from cacheledger.core.proofs.notes import Verifier, follow_successions, sign_succession
from cacheledger.home import Home
from ledger.ledger import Ledger
from ledger.services.evidence import packs
from ledger.services.evidence.deposits import DepositLocation, deposit_periodically
from tests.support.clock import FakeClock
from tests.support.command import answer, run
from tests.support.events import hit, record, send, spool
from tests.support.packs import fill_ledger, make_pack, verifier_key
from tests.support.servers import wait_until


@pytest.fixture
def safe(tmp_path):
    (tmp_path / "safe").mkdir()
    return tmp_path / "safe"


def test_a_later_pack_and_the_ledger_extend_every_deposit(ledger, home, safe, tmp_path, monkeypatch):
    monkeypatch.setattr(packs, "NEWEST_CHECKPOINTS", 0)
    fill_ledger(ledger)
    run(home, "deposit", safe)
    send(ledger, [hit(entity="beta")] * 601)
    (tmp_path / "own").write_text(run(home, "checkpoint").stdout)
    send(ledger, [hit(entity="beta")] * 600)
    pack = make_pack(home, tmp_path / "p")
    send(ledger, [hit()])
    run(home, "deposit", safe)
    verify = "verify", pack, "--key", verifier_key(home), "--checkpoint"
    assert answer(home, *verify, safe)["checkpoints"] == {"extended": 3, "later": 1}
    assert "checkpoints that you gave (4)" in run(home, "verify", "--checkpoint", safe).stdout
    assert "has no proof that it extends" in run(home, *verify, tmp_path / "own", status=1).stderr
    make_pack(home, pack, "--checkpoint", tmp_path / "own")
    run(home, *verify, tmp_path / "own")


@pytest.mark.parametrize(("again", "place"), [(0, "ends after 1 entries"), (2, "differ from those")])
def test_a_log_cut_short_or_signed_again_fails_against_a_deposit(home, safe, tmp_path, again, place):
    with Ledger(home) as ledger:
        send(ledger, [hit()])
    rewound = Home(shutil.copytree(home.folder, tmp_path / "rewound"))
    with Ledger(home) as ledger:
        send(ledger, [hit("awkward"), hit()])
    run(home, "deposit", safe)
    if again:
        with Ledger(rewound) as ledger:
            send(ledger, [hit()] * again)
    for what in ([], [make_pack(rewound, tmp_path / "p")]):
        run(rewound, "verify", *what, "--key", verifier_key(home))
        assert (
            place
            in run(
                rewound, "verify", *what, "--key", verifier_key(home), "--checkpoint", safe, status=1
            ).stderr
        )


def test_the_first_key_leads_to_later_ones_and_never_the_other_way(ledger, home, safe, tmp_path):
    send(ledger, [hit()])
    first = verifier_key(home)
    run(home, "deposit", safe)
    for _ in range(2):
        run(home, "keys", "rotate", "checkpoint")
        send(ledger, [hit()])
    pack = make_pack(home, tmp_path / "p")
    assert answer(home, "verify", pack, "--key", first, "--checkpoint", safe)["keys"][2] == verifier_key(home)
    run(home, "verify", "--key", first)
    run(home, "verify", pack, "--key", verifier_key(home))
    run(home, "verify", pack, "--key", verifier_key(home), "--checkpoint", safe, status=1)


def test_a_stranger_cannot_name_a_successor():
    ours, theirs = Key("a", bytes(32)), Key("b", b"b" * 32)
    trusted = [Verifier("ledger", ours.public())]
    assert (
        follow_successions(trusted, [sign_succession(Verifier("ledger", theirs.public()), theirs)]) == trusted
    )


def test_a_url_gets_puts_and_its_credentials_are_never_shown(ledger, home, safe, monkeypatch):
    class Keeper(BaseHTTPRequestHandler):
        def do_PUT(self):
            path, _, query = self.path.partition("?")
            content = self.rfile.read(int(self.headers["Content-Length"]))
            allowed = (query, self.headers["Authorization"]) == ("sig=SECRET", "Bearer token")
            if allowed:
                (safe / path.removeprefix("/kept/")).write_bytes(content)
            self.send_response(201 if allowed else 403)
            self.end_headers()

        def log_message(self, *_):
            pass

    send(ledger, [hit()])
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Keeper) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        place = f"http://127.0.0.1:{server.server_port}/kept/"
        refused = run(home, "deposit", f"{place}?sig=SECRET", status=1).stderr
        monkeypatch.setenv("CACHELEDGER_DEPOSIT_TOKEN", "token")
        run(home, "deposit", f"{place}?sig=SECRET")
        server.shutdown()
    assert refused == f"cacheledger: cannot deposit at {place}: it answered 403\n"
    assert [each.act.place for each in ledger.admin_actions(CheckpointsDeposited)] == [place]
    run(home, "verify", "--checkpoint", safe)


def test_the_consumer_deposits_what_it_folded(ledger, home, safe):
    spool(home, [record(home, [hit(), hit()])])
    run(home, "consume", "--once", "--deposit-to", safe)
    assert len(list(safe.glob("local.000000000002.*"))) == 1


def test_deposits_outlast_a_location_that_is_down_and_pause_while_nothing_grows(ledger, tmp_path, caplog):
    send(ledger, [hit()])
    clock, mount = FakeClock(), tmp_path / "mount"
    ledger.clock = clock
    with deposit_periodically(ledger, DepositLocation.parse(str(mount)), 3600):
        wait_until(lambda: clock.monotonic() >= 180, "several failed attempts")
        mount.mkdir()
        wait_until(lambda: clock.monotonic() >= 5 * 3600, "several intervals")
    assert caplog.text.count("cannot deposit") == 1
    assert len(list(mount.glob("local.*"))) == 1
