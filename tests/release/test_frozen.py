"""What each released version wrote must open, verify and grow under this one, in any year."""

import json
import shutil

import pytest

from cacheledger import Application, Segment
from cacheledger.clock import now_ms
from cacheledger.core.context import read_context
from cacheledger.core.controls import Controls, verify_controls
from cacheledger.home import Home
from cacheledger.key_files import read_engine_keys
from cacheledger.transport.controls.channel import controls_folder
from ledger.ledger import Ledger
from tests.release.freezing import FROZEN, LIVE, SPOOLED, answers, freeze
from tests.support import events
from tests.support.clock import clock_at
from tests.support.command import answer, run


@pytest.fixture(params=sorted(each.name for each in FROZEN.iterdir()))
def frozen(request, tmp_path):
    """A copy of one version's files, long after they were written."""
    with clock_at("2041-06-01T00:00:00Z"):
        yield shutil.copytree(FROZEN / request.param, tmp_path / "frozen")


def trusted(frozen):
    return "--key", frozen / "verifier", "--checkpoint", frozen / "deposits"


def recorded(frozen):
    return json.loads((frozen / "answers.json").read_text(encoding="utf-8"))


def test_the_ledger_verifies_and_answers_as_it_did(frozen):
    home = Home(frozen / "home")
    logs = answer(home, "verify", *trusted(frozen))["logs"]
    assert {each["log"] for each in logs if each["signed"] == each["entries"] > 0} == {"admin", "local"}
    assert answers(home) == recorded(frozen)
    assert recorded(frozen)["unsealed"] and recorded(frozen)["cases"]
    run(home, "rebuild")
    assert answers(home) == recorded(frozen)
    for log in ("admin", "local"):
        assert answer(home, "report", "audit", "--log", log, "--page-size", 10_000)["entries"]


def test_the_ledger_takes_the_spool_new_events_and_new_acts_and_extends_its_old_checkpoints(frozen):
    home = Home(frozen / "home")
    with Ledger(home) as ledger:
        before = ledger.sizes()
        assert ledger.boot(SPOOLED) is None
        assert "Folded 2 events" in run(home, "consume", "--once").stdout
        events.send(ledger, [events.hit("new", "marsa", at=now_ms())], boot=LIVE)
        assert ledger.sizes()["local"] == before["local"] + 3
    assert answer(home, "report", "summary", "--from", "2041-01-01")["requests"] == 1

    run(home, "close", "2026-02")
    why = ("--reason", "asked", "--wait", 0)
    assert (
        "legal hold" in run(home, "erase", "--entity", "qanat", "--person", "user-11", *why, status=1).stderr
    )
    run(home, "erase", "--entity", "brevanne", "--person", "user-21", *why)
    assert answers(home) == recorded(frozen) | {"unsealed": False}

    run(home, "keys", "rotate", "checkpoint")
    run(home, "pack", "--entity", "brevanne", "--out", frozen / "new", "--checkpoint", frozen / "deposits")
    assert answer(home, "verify", frozen / "new", *trusted(frozen))["verified"]
    assert answer(home, "verify", *trusted(frozen))["verified"]


def test_the_pack_verifies_with_no_ledger_and_only_under_its_own_key(frozen, home):
    checked = answer(home, "verify", frozen / "pack", *trusted(frozen))
    assert (checked["verified"], checked["entity"]) == (True, "brevanne")
    assert {"hit", "store", "exposure"} <= set(checked["kinds"])
    run(home, "init", "--policy", frozen / "unused.toml")
    run(home, "verify", frozen / "pack", "--key", run(home, "key").stdout.strip(), status=1)


def test_the_backup_restores_into_each_database(frozen, tmp_path, database_url):
    (tmp_path / "storage").mkdir()
    home = Home(tmp_path / "restored", database_url, storage_url=(tmp_path / "storage").as_uri())
    for part in ("keys", "journal"):
        shutil.copytree(frozen / "home" / part, home.folder / part)
    run(home, "restore", frozen / "backup")
    assert answer(home, "verify", *trusted(frozen))["verified"]
    assert answers(home) == recorded(frozen)


def test_the_key_files_still_sign_contexts_and_open_the_controls(frozen):
    keys = read_engine_keys(frozen / "engine-keys.json")
    published = (controls_folder(Home(frozen / "home")) / "controls").read_bytes()
    switches = verify_controls(published, Controls, keys.control_verifiers).switches
    assert "falkenried" in [each.target.entity for each in switches]
    with Application(keys=frozen / "application-keys.json", home=frozen / "elsewhere") as application:
        headers = application.conversation("marsa").prompt([Segment("user", "Hello")])["extra_headers"]
    assert (
        read_context(headers["X-Cache-Context"], keys.context_verifiers, now_ms()).context.entity == "marsa"
    )


def test_this_version_can_be_frozen_in_its_turn(tmp_path):
    freeze(folder := tmp_path / "next")
    assert answer(Home(folder / "home"), "verify", *trusted(folder))["verified"]
