import shutil

from cacheledger.home import Home
from ledger.access import SYSTEM
from ledger.ledger import Ledger
from ledger.services.backups.backup import create_backup
from ledger.services.backups.restore import restore_backup
from ledger.services.sign_ins import MAX_SESSION_HOURS, end_sign_in, is_signed_in, start_sign_in
from tests.support.clock import FakeClock
from tests.support.events import hit, send


def active(ledger, *digests):
    return [digest for digest in digests if is_signed_in(ledger, digest)]


def test_ending_a_sign_in_ends_those_of_its_browser_for_every_process_and_no_other(each_ledger):
    for digest, previous in (("a1", None), ("a2", "a1"), ("a3", "a2"), ("b1", "never-started")):
        start_sign_in(each_ledger, digest, previous)
    with Ledger(each_ledger.home) as other:
        end_sign_in(other, "never-started")
        assert active(other, "a1", "a2", "a3", "b1", "never-started") == ["a1", "a2", "a3", "b1"]
        end_sign_in(other, "a2")
    assert active(each_ledger, "a1", "a2", "a3", "b1") == ["b1"]


def test_a_sign_in_is_kept_only_as_long_as_any_can_last(home):
    with Ledger(home, clock := FakeClock()) as ledger:
        start_sign_in(ledger, "old")
        clock.advance(MAX_SESSION_HOURS * 3600)
        start_sign_in(ledger, "newer")
        assert active(ledger, "old")
        clock.advance(1)
        start_sign_in(ledger, "newest")
        assert active(ledger, "old", "newer", "newest") == ["newer", "newest"]


def test_a_restore_does_not_bring_back_a_sign_in_that_ended_after_the_backup(ledger, tmp_path):
    send(ledger, [hit()])
    start_sign_in(ledger, "ana")
    create_backup(ledger, SYSTEM, tmp_path / "backup")
    end_sign_in(ledger, "ana")
    shutil.copytree(ledger.home.folder / "keys", tmp_path / "new" / "keys")
    with Ledger(Home(tmp_path / "new")) as restored:
        restore_backup(restored, SYSTEM, tmp_path / "backup", [ledger.home.journal])
        assert restored.sizes()["local"] and not is_signed_in(restored, "ana")
