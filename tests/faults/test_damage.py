"""Damaged projections and logs, lost keys and a lost database are noticed before anything rests on them."""

import random
import shutil
import sqlite3
from contextlib import closing
from decimal import Decimal

import pytest
import zstandard

from cacheledger.core.errors import BadInput
from cacheledger.core.events import PrivateFields
from cacheledger.core.keys import pseudonym
from cacheledger.home import Home
from ledger.access import EVERYONE
from ledger.analytics import projections
from ledger.analytics.projections import parquet
from ledger.analytics.reader import LedgerReader
from ledger.ledger import Ledger
from ledger.services.closing.close import closed_months
from ledger.services.privacy.actions import ErasureRequested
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


@pytest.mark.parametrize("harm", [*damage.TO_A_FILE, damage.drop_from_manifest])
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
    monkeypatch.setattr(parquet, "_MERGE_RATIO", 1)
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
def test_no_month_closes_on_an_edited_entry(used, log, old, new):
    def edit(data):
        return zstandard.compress(zstandard.decompress(data).replace(old, new))

    damage.rewrite_bundles(used.home, log, edit)
    shutil.rmtree(used.home.projections)
    assert "run `cacheledger verify`" in run(used.home, *CLOSE, status=1).stderr
    assert closed_at(used) == []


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
