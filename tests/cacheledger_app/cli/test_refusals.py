"""Mistakes in setting up get one line that names the cause."""

import os
import threading
from dataclasses import replace

import pytest
from sqlalchemy import delete

from cacheledger.core.errors import BadInput
from cacheledger.core.keys import Key
from cacheledger.core.proofs.notes import Verifier
from cacheledger.files import read_text
from cacheledger.transport.spool import SpoolSource
from ledger.store import checkpoints, tables
from tests.support.command import answer, run
from tests.support.events import POLICY, send, start


@pytest.mark.parametrize("url", ["sqlite://", "sqlite:///:memory:", "sqlite:///typo/ledger.db"])
def test_a_sqlite_url_in_a_missing_folder_creates_nothing(home, tmp_path, monkeypatch, url):
    monkeypatch.chdir(tmp_path)
    assert "names no file" in run(replace(home, database_url=url), "verify", status=2).stderr
    assert list(tmp_path.iterdir()) == [home.folder]


def test_a_misspelt_option_of_postgresql_is_refused_without_its_value(home, tmp_path):
    url = f"postgresql:///ledger?host={tmp_path}&pasword=hunter2"
    refused = run(replace(home, database_url=url), "verify", status=2).stderr
    assert "an option that PostgreSQL does not take" in refused
    assert "hunter2" not in refused


def test_a_spool_that_is_taken_or_is_a_file_is_bad_input(tmp_path):
    first = SpoolSource(tmp_path / "spool", lambda *_: None)
    with pytest.raises(BadInput, match="another process is reading"):
        SpoolSource(tmp_path / "spool", lambda *_: None)
    first.close()
    (tmp_path / "file").touch()
    with pytest.raises(BadInput, match="as the spool"):
        SpoolSource(tmp_path / "file", lambda *_: None)


def test_a_pipe_has_the_same_limit_as_a_file(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=["#" * 11], daemon=True).start()
    with pytest.raises(BadInput, match="larger than the limit"):
        read_text(pipe, 10)


def test_a_trace_is_not_replayed_into_the_future(home, tmp_path):
    trace = tmp_path / "trace.jsonl"
    trace.write_text('{"timestamp": 0, "input_length": 9, "output_length": 1, "hash_ids": [0]}')
    refused = run(home, "replay", trace, "--format", "mooncake", "--start", "2926-01-01", status=2)
    assert "would end in the future" in refused.stderr
    assert answer(home, "report", "summary")["requests"] == 0


def test_an_auditors_key_does_not_pass_a_ledger_that_nothing_signed(ledger, monkeypatch):
    key = str(Verifier("example", Key("k", bytes(32)).public()))
    assert "is empty" in run(ledger.home, "verify", "--key", key, status=1).stderr
    monkeypatch.setattr(checkpoints, "sign", lambda *_: None)
    send(ledger, [start()])
    assert answer(ledger.home, "verify", "--key", key, status=1)["verified"] is False


def test_an_external_checkpoint_that_does_not_verify_is_named(home, tmp_path):
    (kept := tmp_path / "march.checkpoint").write_text(POLICY)
    assert "march.checkpoint: " in run(home, "verify", "--checkpoint", kept, status=1).stderr


def test_a_policy_hidden_from_the_index_fails_verification_until_a_rebuild(ledger):
    ledger.apply_policy(POLICY, "policy.toml", "test")
    with ledger.database.writing() as connection:
        connection.execute(delete(tables.acts).where(tables.acts.c.kind == "policy"))
    assert "its index is wrong about entry 0" in run(ledger.home, "verify", status=1).stderr
    run(ledger.home, "rebuild")
    assert answer(ledger.home, "verify")["verified"] is True
    assert answer(ledger.home, "policy", "show")["version"] == 1


@pytest.mark.parametrize("first_line", ["```json", "# July", "[{}]"])
def test_a_trace_that_is_not_json_lines_is_told_what_a_line_should_be(home, tmp_path, first_line):
    (trace := tmp_path / "trace.jsonl").write_text(first_line)
    refused = run(home, "replay", trace, "--format", "mooncake", status=2)
    assert "line 1: each line should be one JSON object" in refused.stderr
