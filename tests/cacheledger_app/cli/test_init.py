import re
from pathlib import Path

import pytest

from cacheledger import Application, Segment
from tests.support.command import answer, run


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_first_policy_and_keys_work_as_they_are_written(home):
    assert "cacheledger policy apply policy.toml" in run(home, "init").stdout
    run(home, "policy", "apply", "policy.toml")
    run(home, "keys", "application", "--out", "keys.json")
    with Application(keys="keys.json", home=home.folder) as application:
        chat = application.conversation("bank", user="ana")
        assert chat.decide([Segment("user", "Hello")], engine="dubai", model="m").outcome == "cached"
    assert answer(home, "verify")["verified"]


def test_every_option_in_its_comments_is_valid(home):
    run(home, "init")
    Path("all.toml").write_text(re.sub(r"(?m)^# ", "", Path("policy.toml").read_text()))
    checked = answer(home, "policy", "check", "all.toml")
    assert (checked["transfers"], checked["sharing"]) == (1, 1)


def test_init_replaces_no_file_and_writes_none_once_a_policy_is_applied(home):
    Path("policy.toml").write_text("effective = 2026-01-01")
    assert "Kept policy.toml" in run(home, "init").stdout
    assert Path("policy.toml").read_text() == "effective = 2026-01-01"
    assert "--policy" in run(home, "init", "--policy", "no/such/folder.toml", status=2).stderr
    run(home, "policy", "apply", "policy.toml")
    run(home, "init", "--policy", "second.toml")
    assert not Path("second.toml").exists()
