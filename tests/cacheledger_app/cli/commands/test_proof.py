from base64 import b64decode

import pytest
from msgspec.structs import replace

from cacheledger.core.entries import DeadLettersDropped
from cacheledger.core.proofs.notes import Verifier, open_checkpoint
from cacheledger.core.proofs.paths import check_inclusion
from cacheledger.core.proofs.tree import leaf_hashes
from cacheledger.key_files import read_engine_keys
from cacheledger.transport.record import Record
from ledger.store import boots
from tests.support.command import answer, run
from tests.support.events import BOOT, POLICY, deliver, hit, send


def test_what_the_commands_print_is_enough_to_check_an_entry(ledger, home):
    send(ledger, [hit(f"r{n}") for n in range(300)])
    head, _, note = run(home, "prove", 17).stdout.partition("\n\n")
    first, index, *hashes = head.split("\n")
    signed = open_checkpoint(note, [Verifier.parse(run(home, "key").stdout)])
    assert (first, index, note) == ("c2sp.org/tlog-proof@v1", "index 17", run(home, "checkpoint").stdout)
    leaf = run(home, "entry", 17).stdout_bytes
    check_inclusion(17, 300, leaf_hashes([leaf])[0], [b64decode(each) for each in hashes], signed.root)
    assert answer(home, "entry", 17)["event"]["request"] == "r17"


def test_verify_exits_one_under_a_key_that_did_not_sign(ledger, home, tmp_path):
    send(ledger, [hit()])
    (tmp_path / "kept").write_text(run(home, "checkpoint").stdout)
    assert answer(home, "verify", "--checkpoint", tmp_path / "kept")["verified"]
    stranger = Verifier("other", home.key("control").public())
    assert not answer(home, "verify", "--key", stranger, status=1)["verified"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("entry", 1), "no entry 1"),
        (("prove", 0, "--log", "x"), "the logs are: admin, local"),
        (("verify", "--key", "x"), "not a verifier key"),
    ],
)
def test_bad_arguments_exit_two_with_the_cause(ledger, home, arguments, cause):
    send(ledger, [hit()])
    assert cause in run(home, *arguments, status=2).stderr


def test_a_policy_saved_on_windows_applies_and_a_bad_one_changes_nothing(home, tmp_path):
    file = tmp_path / "policy.toml"
    file.write_text(POLICY, encoding="utf-8-sig", newline="\r\n")
    run(home, "policy", "apply", file, "--author", "officer")
    file.write_text(POLICY + "oops")
    assert str(file) in run(home, "policy", "apply", file, status=2).stderr
    shown = answer(home, "policy", "show")
    assert (shown["version"], shown["author"], shown["text"]) == (1, "officer", POLICY)


def test_an_engines_key_file_holds_no_signing_key_and_no_master(home, tmp_path):
    run(home, "keys", "engine", "dubai", "--out", tmp_path / "dubai.json")
    keys = read_engine_keys(tmp_path / "dubai.json")
    held = {keys.batch.secret, keys.pseudonym.secret, keys.fingerprint.secret, keys.fork.secret}
    held |= {*keys.context_verifiers.values(), *keys.control_verifiers.values()}
    assert not held & {home.key(purpose).secret for purpose in ("batch", "context", "control", "checkpoint")}
    assert (tmp_path / "dubai.json").stat().st_mode & 0o077 == 0


def test_rotating_the_signing_key_keeps_the_ledger_verifiable(ledger, home):
    send(ledger, [hit()])
    old = run(home, "key").stdout.strip()
    run(home, "keys", "rotate", "checkpoint")
    send(ledger, [hit()])
    assert answer(home, "key")["earlier"] == [old]
    assert answer(home, "verify")["verified"]


def test_a_gap_that_was_edited_out_of_the_folds_state_fails_verification(ledger, home):
    send(ledger, [hit()], 5)
    send(ledger, [hit()], 1)
    run(home, "verify")
    with ledger.database.writing() as connection:
        boots.save(connection, [replace(ledger.boot(BOOT), missing=())], {})
    assert "the logs lack 4 events" in run(home, "verify", status=1).stderr
    run(home, "rebuild")
    run(home, "verify")


def test_dropping_a_dead_letter_is_a_recorded_admin_action(ledger, home):
    deliver(ledger, [Record("dubai", {}, b"junk")])
    [kept] = answer(home, "set-aside", "list")["set_aside"]
    run(home, "set-aside", "drop", kept["digest"], "--author", "operator")
    assert [(each.author, each.act.digests) for each in ledger.admin_actions(DeadLettersDropped)] == [
        ("operator", (kept["digest"],))
    ]
    assert answer(home, "set-aside", "list") == {"set_aside": []}
