"""Damaged projections and logs, lost keys and a lost database are noticed before anything rests on them."""

import json
import random
import shutil
import sqlite3
from contextlib import closing
from decimal import Decimal

import pytest
import zstandard

from cacheledger.clock import SYSTEM_CLOCK
from cacheledger.core.errors import BadInput
from cacheledger.core.events import PrivateFields
from cacheledger.core.keys import pseudonym
from cacheledger.home import Home
from cacheledger_app.doctor.runner import run_checks
from ledger.access import EVERYONE
from ledger.analytics import projections
from ledger.analytics.projections import merging
from ledger.analytics.reader import LedgerReader
from ledger.ledger import Ledger
from ledger.services.closing.close import closed_months
from ledger.services.controls.publisher import try_to_publish
from ledger.services.privacy.actions import ErasureReceipt, ErasureRequested
from tests.release.freezing import FROZEN
from tests.support import damage
from tests.support.closing import begin
from tests.support.command import answer, run
from tests.support.events import hit, send

CLOSE = ("close", "2026-03", "--zone", "UTC")
ERASE = ("erase", "--entity", "alpha", "--person", "anna", "--reason", "Asked.", "--wait", 0)


@pytest.fixture
def used(ledger, tmp_path):
    """Three requests of 100 tokens, at a dollar a token, each in a file of its own."""
    run(ledger.home, "init", "--policy", tmp_path / "policy.toml")
    begin(ledger)
    anna = pseudonym(ledger.home.key("pseudonym"), "person", "alpha", "anna")
    for number in range(3):
        send(ledger, [hit(f"r{number}", person=anna, private=PrivateFields(f"id-{number}"))])
        projections.catch_up(ledger)
    return ledger


def prompt_tokens(ledger):
    with LedgerReader(ledger, EVERYONE) as reader:
        return reader.row("SELECT sum(prompt_tokens) AS total FROM hits")["total"]


def closed_at(ledger):
    return [sum(line.amount for line in each.lines) for each in closed_months(ledger)]


@pytest.mark.parametrize("harm", [*damage.TO_A_FILE, damage.damage_manifest])
def test_a_damaged_projection_is_derived_again_before_a_report_or_a_close(used, harm):
    assert prompt_tokens(used) == 300
    harm(damage.projection(used.home, "hits"), random.Random(1))
    assert prompt_tokens(used) == 300
    harm(damage.projection(used.home, "hits"), random.Random(2))
    run(used.home, *CLOSE)
    assert closed_at(used) == [Decimal(300)]


def test_verify_and_doctor_name_a_damaged_projection_once(used):
    damage.flip_a_bit(file := damage.projection(used.home, "hits"), random.Random(1))
    assert [answer(used.home, "verify")["repaired"] for _ in range(2)] == [file.name, None]
    damage.flip_a_bit(file := damage.projection(used.home, "segments"), random.Random(1))
    assert f"{file.name} was damaged" in run(used.home, "doctor", status=1).stdout


def test_a_merge_does_not_carry_damage_into_a_new_file(used, monkeypatch):
    monkeypatch.setattr(merging, "_MERGE_RATIO", 1)
    first, second, _ = damage.projections(used.home, "hits")
    shutil.copy(second, first)
    send(used, [hit("r3")])
    projections.catch_up(used)
    with LedgerReader(used, EVERYONE) as reader:
        assert [row["request"] for row in reader.rows("FROM hits ORDER BY entry")] == ["r0", "r1", "r2", "r3"]


@pytest.mark.parametrize(
    ("log", "old", "new"),
    [("local", b'"prompt_tokens":100', b'"prompt_tokens":900'), ("admin", b"1000000", b"9000000")],
)
def test_no_close_pack_or_receipt_rests_on_an_edited_entry(used, log, old, new):
    def edit(data):
        return zstandard.compress(zstandard.decompress(data).replace(old, new))

    damage.rewrite_bundles(used.home, log, edit)
    shutil.rmtree(used.home.projections)
    pack = used.home.folder / "pack"
    for command in (CLOSE, ("pack", "--entity", "alpha", "--out", pack), ERASE):
        assert "run `cacheledger verify`" in run(used.home, *command, status=1).stderr
    assert (closed_at(used), pack.exists(), used.admin_actions(ErasureReceipt)) == ([], False, [])


@pytest.mark.parametrize("record_too", [False, True])
def test_a_missing_pseudonym_key_refuses_an_erasure_and_is_not_made_again(used, record_too):
    home, name = used.home, used.home.key("pseudonym").name
    kept = home.key_file("pseudonym").rename(home.folder / "kept")
    if record_too:
        home.record_file.unlink()
    for command in (ERASE, ("init",), ("keys", "engine", "dubai", "--out", home.folder / "e.json")):
        assert f"pseudonym key is {name}" in run(home, *command, status=2).stderr
    assert not home.key_file("pseudonym").exists() and not used.admin_actions(ErasureRequested)
    kept.rename(home.key_file("pseudonym"))
    assert "Receipt issued" in run(home, *ERASE).stdout


def test_a_key_that_was_lost_before_the_ledger_knew_its_name_is_not_made_again(used):
    used.home.key_file("pseudonym").unlink()
    used.home.record_file.unlink()
    with closing(sqlite3.connect(used.home.folder / "ledger.db")) as database, database:
        database.execute("DELETE FROM key_names")
    assert "pseudonym.json is missing" in run(used.home, *ERASE, status=2).stderr


@pytest.mark.parametrize("purpose", ["control", "context", "batch", "fingerprint", "fork"])
def test_doctor_names_any_missing_key_until_it_is_replaced_on_purpose(used, purpose):
    used.home.key_file(purpose).unlink()
    with pytest.raises(BadInput, match=f"{purpose}.json is missing"):
        used.home.engine_keys("dubai")
    assert f"The ledger's {purpose} key" in run(used.home, "doctor", status=1).stdout
    run(used.home, "keys", "rotate", purpose, status=2)
    run(used.home, "keys", "rotate", purpose, "--lost")
    assert f"The ledger's {purpose} key" not in run(used.home, "doctor", status=1).stdout
    assert used.home.engine_keys("dubai")


def test_without_the_signing_key_an_action_is_refused_before_it_is_recorded(used):
    used.home.key_file("checkpoint").unlink()
    sizes = used.sizes()
    for command in (("switch", "off", "--all", "--reason", "Drill."), CLOSE):
        assert "checkpoint.json is missing" in run(used.home, *command, status=2).stderr
    assert used.sizes() == sizes


def test_another_host_may_not_erase_with_a_key_file_from_before_a_rotation(used, tmp_path):
    other = Home(tmp_path / "other", used.home.database)
    shutil.copytree(used.home.folder / "keys", other.folder / "keys")
    run(used.home, "keys", "rotate", "pseudonym")
    assert "pseudonym.json lacks it" in run(other, *ERASE, status=2).stderr


@pytest.mark.parametrize("harm", [damage.empty, damage.delete])
def test_an_emptied_database_points_to_restore_and_no_new_ledger_begins(used, harm, tmp_path):
    home, name = used.home, used.name()
    run(home, "backup", tmp_path / "backup")
    used.database.close()
    harm(home.folder / "ledger.db", None)
    assert "cacheledger restore" in run(home, "doctor", status=1).stdout
    for command in (("verify",), ("init",), ("rebuild",), ("report", "summary")):
        assert "cacheledger restore" in run(home, *command, status=2).stderr
    run(home, "restore", tmp_path / "backup")
    with Ledger(home) as restored:
        assert (restored.name(), prompt_tokens(restored)) == (name, 300)


@pytest.mark.parametrize("purpose", ["pseudonym", "control", "fork"])
def test_a_key_that_version_0_1_0_used_is_not_made_again_and_is_taken_back(purpose, tmp_path):
    home = Home(shutil.copytree(FROZEN / "0.1.0" / "home", tmp_path / "home"))
    kept, issue = home.key_file(purpose).rename(tmp_path / "kept"), ("keys", "engine", "dubai", "--out")
    assert f"{purpose}.json is missing" in run(home, *issue, tmp_path / "e.json", status=2).stderr
    run(home, "switch", "off", "--all", "--reason", "Drill.")
    assert f"The ledger's {purpose} key" in run(home, "doctor", status=1).stdout
    assert not home.key_file(purpose).exists()
    kept.rename(home.key_file(purpose))
    run(home, *issue, tmp_path / "e.json")
    assert "keys" not in [each.check for each in run_checks(home, SYSTEM_CLOCK) if each.status == "fault"]


@pytest.mark.parametrize("field", ["name", "secret"])
def test_a_changed_key_refuses_an_erasure(used, field):
    file = used.home.key_file("pseudonym")
    [key] = json.loads(file.read_text())
    key[field] = ("A" if key[field][0] != "A" else "B") + key[field][1:]
    file.write_text(json.dumps([key]))
    assert "pseudonym.json is damaged" in run(used.home, *ERASE, status=2).stderr
    assert "pseudonym.json is damaged" in run(used.home, "doctor", status=1).stdout


@pytest.mark.parametrize(
    "harm",
    [
        "UPDATE switch_targets SET target = CAST(replace(target, 'alpha', 'alphc') AS BLOB)",
        "UPDATE switch_targets SET target = CAST(replace(target, '\"]', '0\"]') AS BLOB)",
        "UPDATE switch_targets SET target = zeroblob(20)",
        "DELETE FROM switch_targets",
    ],
)
def test_a_damaged_control_is_never_sent_and_fails_verify(used, harm):
    run(used.home, "switch", "off", "--entity", "alpha", "--person", "anna", "--reason", "Leak.")
    with closing(sqlite3.connect(used.home.folder / "ledger.db")) as database, database:
        database.execute(harm)
    assert "pause" in try_to_publish(used)
    assert "pause" in run(used.home, "verify", status=1).stderr
    assert "logs" in [each.check for each in run_checks(used.home, used.clock) if each.status == "fault"]
    run(used.home, *CLOSE, status=1)


def test_a_database_that_was_rolled_back_shows_nobody_and_a_restore_erases_them_again(used, tmp_path):
    home, extract = used.home, ("report", "extract", "--entity", "alpha", "--person", "anna")
    with (
        closing(sqlite3.connect(home.folder / "ledger.db")) as live,
        closing(sqlite3.connect(":memory:")) as old,
    ):
        live.backup(old)
        run(home, *ERASE)
        old.backup(live)
    for command in (("verify",), extract, CLOSE):
        assert "rolled back" in run(home, *command, status=1).stderr
    run(home, "backup", tmp_path / "backup")
    used.database.close()
    for file in home.folder.glob("ledger.db*"):
        file.unlink()
    run(home, "restore", tmp_path / "backup")
    assert answer(home, *extract)["requests"] == []
