import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace
from zipfile import ZipFile

import pytest
from sqlalchemy import make_url, select

from cacheledger.core.events import Caller, Hit, PrivateFields
from cacheledger.core.keys import pseudonym
from cacheledger.core.sealing import ERASED_HANDLE
from cacheledger.home import Home
from cacheledger.transport.controls.receiver import ControlsReceiver
from cacheledger_app.doctor.runner import run_checks
from ledger.access import EVERYONE
from ledger.analytics.reader import LedgerReader
from ledger.ledger import Ledger
from ledger.services import journal
from ledger.services.backups import archive
from ledger.services.controls.publisher import publish_controls
from ledger.store import tables, vault
from ledger.store.writer import Fenced, LogWriter
from tests.support.clock import FakeClock
from tests.support.command import answer, run
from tests.support.controls import active_controls, add_control
from tests.support.events import POLICY, T0, entries, hit, send
from tests.support.servers import wait_until


def name(home, who):
    return pseudonym(home.key("pseudonym"), "person", "alpha", who)


def ask(ledger, who, **more):
    send(ledger, [hit(who, person=name(ledger.home, who), private=PrivateFields(f"ID-OF-{who}"), **more)])


def erase(home, who):
    run(home, "erase", "--entity", "alpha", "--person", who, "--reason", "asked", "--wait", 0)


def backed_up(ledger, file):
    run(ledger.home, "init", "--policy", ledger.home.folder / "first.toml")
    ledger.apply_policy(POLICY, "p", "ana")
    ask(ledger, "anna")
    ask(ledger, "bob")
    run(ledger.home, "backup", file)
    return file


def new_host(old, folder, database_url=None):
    shutil.copytree(old.folder / "keys", folder / "keys")
    return Home(folder, database_url)


def request_ids(ledger):
    with LedgerReader(ledger, EVERYONE) as reader:
        return {row["request_id"] for row in reader.rows("FROM private")}


def rows(ledger):
    with ledger.database.reading() as connection:
        return {key: set(connection.execute(select(table))) for key, table in tables.metadata.tables.items()}


@pytest.fixture
def file(ledger, tmp_path):
    return backed_up(ledger, tmp_path / "ledger.backup")


def test_a_restore_erases_again_whoever_was_erased_after_the_backup(each_ledger, tmp_path, request):
    old = each_ledger.home
    file = backed_up(each_ledger, tmp_path / "ledger.backup")
    ask(each_ledger, "carl")
    erase(old, "anna")
    erase(old, "carl")
    url = None if each_ledger.database.embedded else request.getfixturevalue("postgres").create_database()
    home = replace(old, database_url=url)  # The same home, whose projections are of the lost database.
    printed = run(home, "restore", file).stdout
    assert "Tombstones restored: 2. Links destroyed again: 1." in printed and "Every log verifies." in printed
    with Ledger(home) as ledger:
        assert request_ids(ledger) == {"ID-OF-bob"}
        assert answer(home, "report", "summary")["requests"] == 2
        assert [each["step"] for each in answer(home, "report", "erasures")["erasures"]] == ["Receipt issued"]
        assert [each.target.people for each in active_controls(ledger).purges] == [(name(home, "anna"),)]
        ask(ledger, "carl")  # As Kafka gives it again.
        assert entries(ledger)[-1].event.caller == Caller("alpha", person=ERASED_HANDLE)
        assert request_ids(ledger) == {"ID-OF-bob"}
    run(home, "verify")


def test_every_row_survives_from_sqlite_to_postgresql(ledger, tmp_path, postgres_url, monkeypatch):
    monkeypatch.setattr(archive, "_MEMBER_BYTES", 100)
    add_control(ledger, "switch_off", entity="alpha")
    file = backed_up(ledger, tmp_path / "ledger.backup")
    assert file.stat().st_mode & 0o077 == 0
    home = new_host(ledger.home, tmp_path / "new", postgres_url)
    run(home, "restore", file, "--journal", ledger.home.journal)
    with Ledger(home) as restored:
        before, after = rows(ledger), rows(restored)
        assert active_controls(restored).switches == active_controls(ledger).switches
        assert entries(restored) == entries(ledger)
    changed = {"logs", "positions"}
    assert all(before[table] <= after[table] for table in before.keys() - changed)
    assert {row[:2] for row in after["positions"]} == {row[:2] for row in before["positions"]}


def test_someone_who_came_back_before_the_backup_stays(ledger, tmp_path):
    with ledger.database.writing() as connection:
        vault.erase(connection, [name(ledger.home, "anna")], T0 - 10**8)
    file = backed_up(ledger, tmp_path / "ledger.backup")
    home = new_host(ledger.home, tmp_path / "new")
    run(home, "restore", file, "--journal", ledger.home.journal)
    with Ledger(home) as restored:
        assert request_ids(restored) == {"ID-OF-anna", "ID-OF-bob"}


def test_a_consumers_journal_knows_of_an_erasure_on_another_host_despite_an_old_hold(ledger, tmp_path):
    ledger.apply_policy(POLICY, "p", "ana")
    run(ledger.home, "hold", "place", "--entity", "alpha", "--reason", "matter")
    hold = ledger.sizes()["admin"] - 1
    file = backed_up(ledger, tmp_path / "ledger.backup")
    other = new_host(ledger.home, tmp_path / "consumer", ledger.home.database)
    identity = active_controls(ledger).ledger
    with Ledger(other, FakeClock()) as consumer, journal.updating_journal(consumer):
        run(ledger.home, "hold", "lift", hold, "--reason", "settled")
        erase(ledger.home, "anna")
        wait_until(
            lambda: (kept := journal.read_journal([other.journal], identity)) and kept.tombstones,
            "the journal",
        )
    home = replace(other, database_url=None)
    run(home, "restore", file)
    with Ledger(home) as restored:
        assert request_ids(restored) == {"ID-OF-bob"}


def test_an_engine_that_saw_later_controls_follows_the_restored_ledger(ledger, file, tmp_path):
    for entity in ("alpha", "beta", "gamma"):
        last = add_control(ledger, "switch_off", entity=entity)
    publish_controls(ledger)
    journal.update_journal(ledger)
    home = replace(ledger.home, database_url=f"sqlite:///{tmp_path}/new.db")
    engine = ControlsReceiver(home, home.engine_keys("dubai"))
    engine.start()
    try:
        wait_until(lambda: (held := engine.state().controls) and len(held.switches) == 3, "the switches")
        assert "switches and holds: 3." in run(home, "restore", file).stdout
        with Ledger(home) as restored:
            publish_controls(restored)
            wait_until(lambda: not engine.state().controls.switches, "the restored controls")
            assert add_control(restored, "purge", entity="alpha") > last
    finally:
        engine.stop()


def test_a_restore_does_not_revive_a_key_that_was_revoked_after_the_backup(ledger, tmp_path):
    leaked, kept = (answer(ledger.home, "api-keys", "create", "--entity", "alpha")["id"] for _ in range(2))
    file = backed_up(ledger, tmp_path / "ledger.backup")
    run(ledger.home, "api-keys", "revoke", leaked)
    home = replace(ledger.home, database_url=f"sqlite:///{tmp_path}/new.db")
    run(home, "restore", file)
    with Ledger(home) as restored:
        assert [key.id for key in active_controls(restored).api_keys] == [kept]


def test_a_consumer_left_running_cannot_write_past_what_the_backup_lacks(ledger, tmp_path):
    stale = LogWriter(ledger.database, ledger.parsed_policies)
    stale.claim("topic:0")
    file = backed_up(ledger, tmp_path / "ledger.backup")
    home = replace(ledger.home, database_url=f"sqlite:///{tmp_path}/new.db")
    run(home, "restore", file)
    with Ledger(home) as restored, pytest.raises(Fenced):
        stale._database = restored.database  # As when the database is made anew at the same address.
        stale.write("kafka-0", [], {"topic:0": 99}, T0)


def test_a_restore_names_the_keys_that_were_not_copied(ledger, tmp_path):
    old, file = ledger.home, tmp_path / "later"
    backed_up(ledger, tmp_path / "first")
    stale = new_host(old, tmp_path / "stale")
    newest = old.rotate("pseudonym")
    ask(ledger, "carl")
    run(old, "backup", file)
    whole, part = new_host(old, tmp_path / "whole"), new_host(old, tmp_path / "part")
    for purpose in ("control", "pseudonym"):
        part.key_file(purpose).unlink()

    def warned(home):
        return run(home, "restore", file, "--journal", old.journal).stderr

    assert warned(whole) == ""
    assert warned(stale).startswith(f"This home lacks pseudonym keys that the backup uses: {newest.name}. ")
    assert "lacks control.json, pseudonym.json. " in warned(part)
    assert not part.key_file("pseudonym").exists()


def test_a_refused_restore_changes_nothing(ledger, file, tmp_path):
    def refused(home, *arguments):
        printed = run(home, "restore", *arguments, status=2).stderr
        with Ledger(home) as target:
            assert target.sizes() == (before if home == ledger.home else {})
        return printed

    before, kept = ledger.sizes(), ("--journal", ledger.home.journal)
    home, stranger = new_host(ledger.home, tmp_path / "new"), Home(tmp_path / "stranger")
    assert "holds a ledger" in refused(ledger.home, file)
    assert "copy the ledger's keys" in refused(stranger, file, *kept)
    stranger.keys("checkpoint")
    assert "signing key" in refused(stranger, file, *kept)
    assert "would come back" in refused(home, file)
    assert "holds no journal" in refused(home, file, "--journal", tmp_path / "typo", "--without-journal")
    assert "is not a journal" in refused(home, file, "--journal", file)
    assert "No such file" in refused(home, tmp_path / "typo", *kept)
    whole = file.read_bytes()
    with ZipFile(file) as members:
        middle = whole.index(members.read("vault/0.msgpack")) + 40
    flipped = whole[:middle] + bytes([whole[middle] ^ 1]) + whole[middle + 1 :]
    for content in (b"", whole[:-30], flipped):
        (tmp_path / "damaged").write_bytes(content)
        assert "is damaged" in refused(home, tmp_path / "damaged", *kept)
    assert "There was no journal" in run(home, "restore", file, "--without-journal").stdout
    with Ledger(home) as restored:
        assert [type(each.event) for each in entries(restored)] == [Hit, Hit]


def test_a_journal_from_before_the_backup_is_not_enough(ledger, tmp_path):
    run(ledger.home, "init", "--policy", ledger.home.folder / "first.toml")
    home = new_host(ledger.home, tmp_path / "new")
    with Ledger(ledger.home, FakeClock(T0)) as earlier:
        journal.update_journal(earlier)
    shutil.copytree(ledger.home.journal, home.journal)
    file = backed_up(ledger, tmp_path / "ledger.backup")
    assert "ends at 2026-03-10" in run(home, "restore", file, status=2).stderr
    assert "Erase again anyone" in run(home, "restore", file, "--journal", ledger.home.journal).stdout


def test_a_rehearsal_does_not_make_an_old_journal_look_new(ledger, file, tmp_path):
    standby = new_host(ledger.home, tmp_path / "standby")
    shutil.copytree(ledger.home.journal, standby.journal)
    erase(ledger.home, "anna")
    run(ledger.home, "backup", tmp_path / "later")
    run(standby, "restore", file)
    run(standby, "backup", tmp_path / "of-the-restored")
    real = replace(standby, database_url=f"sqlite:///{tmp_path}/real.db")
    assert "before the backup was taken" in run(real, "restore", tmp_path / "later", status=2).stderr
    assert "Erasures are known up to" in run(real, "restore", tmp_path / "of-the-restored").stdout


def test_doctor_finds_erasures_that_a_snapshot_undid_and_its_advice_repeats_them(ledger, file, tmp_path):
    def journal_statuses(home):
        return [each.status for each in run_checks(home) if each.check == "journal"]

    snapshot, repaired = (replace(ledger.home, database_url=f"sqlite:///{tmp_path}/{n}.db") for n in (1, 2))
    with closing(sqlite3.connect(make_url(ledger.home.database).database)) as live:
        live.execute("VACUUM INTO ?", [f"{tmp_path}/1.db"])
    erase(ledger.home, "anna")
    assert (journal_statuses(ledger.home), journal_statuses(snapshot)) == (["ok"], ["fault"])
    run(snapshot, "backup", tmp_path / "again")
    assert "Links destroyed again: 1." in run(repaired, "restore", tmp_path / "again").stdout
    assert journal_statuses(repaired) == ["ok"]
    shutil.rmtree(ledger.home.journal)
    assert journal_statuses(repaired) == ["warning"]


def test_a_backup_of_a_changed_log_is_restored_and_reported(ledger, file, tmp_path):
    with ledger.database.writing() as connection:
        connection.exec_driver_sql("DROP TRIGGER bundles_no_update")
        connection.exec_driver_sql("UPDATE bundles SET root = zeroblob(32) WHERE log = 'local' AND first = 0")
    run(ledger.home, "backup", tmp_path / "changed")
    home = replace(ledger.home, database_url=f"sqlite:///{tmp_path}/new.db")
    assert "does not verify: log local" in run(home, "restore", tmp_path / "changed", status=1).stderr


def test_a_backup_replaces_nothing_and_refuses_an_empty_ledger(ledger, file, tmp_path):
    assert "replaces nothing" in run(ledger.home, "backup", file, status=2).stderr
    assert "cannot write" in run(ledger.home, "backup", tmp_path / "no/folder", status=2).stderr
    assert "no entries" in run(Home(tmp_path / "typo"), "backup", tmp_path / "other", status=2).stderr


def test_init_makes_no_keys_for_a_ledger_that_has_them(ledger, tmp_path):
    run(ledger.home, "init", "--policy", ledger.home.folder / "first.toml")
    keys = {path.name: path.read_bytes() for path in (ledger.home.folder / "keys").glob("*.json")}
    run(ledger.home, "init", "--policy", ledger.home.folder / "first.toml")
    assert len(keys) == 7 and all(ledger.home.key_file(k[:-5]).read_bytes() == v for k, v in keys.items())
    other = Home(tmp_path / "other", ledger.home.database)
    assert "copy their folder" in run(other, "init", status=2).stderr
    assert not (other.folder / "keys").exists()
