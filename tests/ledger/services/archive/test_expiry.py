"""Expired entries are gone, and everything after them can still be proved."""

import io
import shutil
from itertools import count

import pytest
from sqlalchemy import update

from cacheledger.core.errors import BadInput
from cacheledger.core.packs.verifier import ExternalCheckpoint, check_pack
from cacheledger.core.times import DAY_MS, Period, parse_instant
from cacheledger.home import Home
from cacheledger_app.doctor.archive import check_archive
from ledger.access import EVERYONE
from ledger.analytics import projections
from ledger.analytics.reader import LedgerReader
from ledger.ledger import Ledger
from ledger.reports.compliance.audit import audit_trail
from ledger.services.archive import expiry
from ledger.services.backups.backup import create_backup
from ledger.services.backups.restore import restore_backup
from ledger.services.closing.close import close_month
from ledger.services.closing.options import CloseOptions
from ledger.services.evidence.packs import write_pack
from ledger.services.evidence.proofs import prove_entry, read_entry
from ledger.services.evidence.verification import verify_ledger
from ledger.services.privacy.holds import lift_hold, place_hold
from ledger.store import tables
from ledger.store.archive_files import EntryExpired
from ledger.store.expiries import EntriesExpired
from ledger.store.rebuild import rebuild_state
from tests.simulation.crashes import Killed, killed_at_write
from tests.support import events
from tests.support.archive import archive, files, fill_days, problem, retention, rows
from tests.support.closing import price
from tests.support.controls import ANA


def pass_days(ledger, days):
    ledger.clock.advance(days * DAY_MS / 1000)
    events.send(ledger, [events.hit(f"at-{ledger.clock.now_ms()}", at=ledger.clock.now_ms())])


def test_expired_entries_leave_hashes_and_a_signed_action(shared):
    records = fill_days(shared, archive=1, expire=2)
    leaves = events.leaves(shared)
    result = archive(shared)
    assert (result.entries_expired, result.files_deleted, result.blocked) == (301, 2, [])
    [action] = shared.admin_actions(EntriesExpired)
    assert (action.act.before, action.act.sizes) == (parse_instant("2026-03-12"), {"local": 301})
    assert [len(files(shared, each)) for each in (".entries", ".hashes")] == [1, 2]
    verified = {each.log: (each.expired, each.problem) for each in verify_ledger(shared, ANA).logs}
    assert verified == {"admin": (0, None), "local": (301, None)}
    assert prove_entry(shared, ANA, "local", 301)[1].leaf == leaves[301]
    for read in (read_entry, prove_entry):
        with pytest.raises(EntryExpired, match="entry 300 of log local has expired"):
            read(shared, ANA, "local", 300)
    with LedgerReader(shared, EVERYONE) as reader:
        assert audit_trail(reader).notes == ["The log's first 301 entries have expired."]
        with pytest.raises(EntryExpired):
            audit_trail(reader, entry=0)
    assert rows(shared, "batches")[0].first == 301
    assert +events.deliver(shared, records) == {"repeats": 12}


def test_the_folds_state_rebuilds_across_two_expiries_and_a_gap(shared):
    fill_days(shared, 2, expire=1)
    events.send(shared, [events.hit("after a gap")], first=400)
    for _ in range(2):
        pass_days(shared, 1)
        assert archive(shared).entries_expired
    assert +events.send(shared, [events.hit("late")], first=350) == {"events": 1}
    before = [rows(shared, each) for each in ("boots", "batches", "engine_events")]
    with shared.database.writing() as connection:
        rebuild_state(connection)
    assert [rows(shared, each) for each in ("boots", "batches", "engine_events")] == before
    assert [(gap.first, gap.last) for gap in shared.boots()[0].missing] == [(302, 349), (351, 399)]
    assert (len(before[2]), problem(shared)) == (1, None)


def test_a_pack_extends_an_expired_checkpoint_and_does_not_claim_to_be_complete(ledger):
    fill_days(ledger, expire=2)
    old = [ExternalCheckpoint("kept", rows(ledger, "checkpoints")[2].note)]
    archive(ledger)
    for period, overlaps in ((Period(), True), (Period(parse_instant("2026-03-12")), False)):
        write_pack(ledger, ANA, "alpha", period, out := io.BytesIO(), external=old)
        pack = check_pack(io.BytesIO(out.getvalue()), ledger.verifiers(), old)
        assert (pack.entries["local"], pack.external_extended) == (300, 1)
        assert any("expired" in each for each in pack.header.coverage.holes) == overlaps
        assert not (overlaps and pack.header.coverage.complete)


def test_any_hold_blocks_it_even_one_placed_during_the_run(ledger, monkeypatch):
    fill_days(ledger, expire=1)
    held = []

    def place_late(*_):
        held.append(place_hold(ledger, ANA, "beta", "Suit.").hold)
        return {}

    with monkeypatch.context() as patch:
        patch.setattr(expiry.grouping, "findings_expiring", place_late)
        result = archive(ledger)
    blocked = [f"Expiry is blocked by the legal holds in force: {held[0]}."]
    assert (
        result.blocked == archive(ledger).blocked == [each.found for each in check_archive(ledger)] == blocked
    )
    assert (ledger.admin_actions(EntriesExpired), len(files(ledger, ".entries"))) == ([], 3)
    lift_hold(ledger, ANA, held[0], "Settled.")
    assert archive(ledger).entries_expired == 451


def test_it_stops_at_the_last_closed_month(ledger):
    fill_days(ledger, 1, expire=1)
    price(ledger)
    pass_days(ledger, 25)
    close_month(ledger, ANA, "2026-03", CloseOptions("UTC"))
    pass_days(ledger, 5)
    result = archive(ledger)
    assert (result.entries_archived, result.entries_expired) == (153, 152)
    assert result.blocked == ["Expiry waits until the month after 2026-03 is closed."]


def test_a_fast_clock_expires_nothing(ledger):
    fill_days(ledger, 1, expire=30)
    ledger.clock.advance(40 * DAY_MS / 1000)
    assert "trust the clock" in archive(ledger).blocked[0]
    assert archive(ledger, trust_clock=True).entries_expired == 152
    assert problem(ledger) is None


def test_hashes_that_no_action_covers_fail_verification(ledger):
    fill_days(ledger, archive=1, expire=3)
    archive(ledger)
    with ledger.database.writing() as connection:
        column = tables.archive_files.c
        connection.execute(update(tables.archive_files).where(column.first == 151).values(expired=True))
    assert problem(ledger) == "log local: entries 151 to 300 are gone, and no signed expiry covers them"


@pytest.mark.parametrize("suffix", [".hashes", ".sums", ".state"])
def test_every_file_that_remains_is_verified(ledger, suffix):
    fill_days(ledger, 2, expire=1)
    archive(ledger)
    ledger.storage.write(files(ledger, suffix)[0], b"other")
    assert f"{suffix} is damaged" in problem(ledger)


def test_a_run_that_is_killed_at_any_write_is_finished_by_the_next(ledger, tmp_path, monkeypatch):
    fill_days(ledger, 2, expire=1)
    sums = projections.retained_roll_ups(ledger, {"local": 151}, ledger.clock.now_ms())
    monkeypatch.setattr(projections, "retained_roll_ups", lambda *_: sums)  # It is slow, and commits nothing.
    ledger.database.close()
    for write in count(1):
        home = Home(shutil.copytree(ledger.home.folder, tmp_path / str(write) / "home"))
        try:
            with killed_at_write(write, home.folder), Ledger(home, ledger.clock) as killed:
                archive(killed)
        except Killed:
            with Ledger(home, ledger.clock) as again:
                assert (problem(again), archive(again).blocked, problem(again)) == (None, [], None)
                assert [each.act.sizes for each in again.admin_actions(EntriesExpired)] == [{"local": 151}]
                assert files(again, ".entries") == files(again, ".partial") == []
        else:
            break
    assert write > 12


def test_a_backup_restores_the_archive_into_other_storage(shared, tmp_path):
    fill_days(shared, archive=1, expire=2)
    archive(shared)
    for whole in (True, False):
        manifest = create_backup(shared, ANA, path := tmp_path / f"{whole}.zip", with_archive=whole)
        assert (len(manifest.files), manifest.files_left_out) == ((5, 0) if whole else (0, 5))
        shutil.copytree(shared.home.folder / "keys", tmp_path / f"{whole}" / "keys")
        with Ledger(Home(tmp_path / f"{whole}"), shared.clock, restoring=True) as new:
            found = restore_backup(new, ANA, path, need_journal=False).verification.problem
            assert (found, files(new)) == (None, files(shared)) if whole else "is missing" in found


def test_a_policy_cannot_expire_before_it_archives(ledger):
    with pytest.raises(BadInput, match="must not be less than archive_after_days"):
        ledger.apply_policy(retention(archive=5, expire=4), "policy", "ana")
