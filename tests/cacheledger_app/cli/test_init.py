import re
from decimal import Decimal
from pathlib import Path

import pytest

from cacheledger import Application, Segment
from cacheledger.core.money.rates import RatesLoaded
from cacheledger.core.policy.parser import parse_policy
from ledger.ledger import Ledger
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


TEAMS = ("--team", "search", "--team", 'R&D "Köln"\\')
RATE = ("--rate", "org/model", "eur", "0.50", "0.125", "2")


def test_teams_get_an_applied_policy_a_rate_and_keys(home):
    printed = run(home, "init", *TEAMS, "--jurisdiction", "de", *RATE).stdout
    assert len(set(re.findall(r"clk_\w+", printed))) == 2 and "CACHELEDGER_ENGINE=main" in printed
    assert {each["entity"] for each in answer(home, "api-keys", "list")["keys"]} == set(TEAMS[1::2])
    with Ledger(home) as ledger:
        [version] = ledger.policies().versions
        [rate] = ledger.admin_actions(RatesLoaded)[0].act.rates
    policy = version.policy
    assert policy == parse_policy(Path("policy.toml").read_text(encoding="utf-8"))[0]
    assert {name: each.jurisdiction for name, each in policy.entities.items()} == dict.fromkeys(
        TEAMS[1::2], "de"
    )
    assert (policy.engine_place("main"), policy.enforcement.outage_grace_s) == ("de", 3600)
    prices = (rate.model, rate.currency, rate.input, rate.cache_read, rate.output)
    assert prices == ("org/model", "EUR", Decimal("0.5"), Decimal("0.125"), 2)


def test_no_price_or_jurisdiction_is_made_up(home):
    assert "No price" in run(home, "init", "--team", "search").stdout
    with Ledger(home) as ledger:
        assert (
            not ledger.admin_actions(RatesLoaded) and not ledger.policies().versions[0].policy.jurisdictions
        )


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ((*TEAMS, "--rate", "MODEL", "USD", "INPUT", "CACHED", "OUTPUT"), "'INPUT' is not a number"),
        ((*TEAMS, "--rate", "m", "CURRENCY", "1", "1", "1"), "not a currency"),
        (("--team", "a", "--team", " a"), "twice"),
        (("--team", " "), "printable"),
        ((*TEAMS, "--jurisdiction", ""), "printable"),
        (("--jurisdiction", "de"), "needs --team"),
    ],
)
def test_a_bad_option_leaves_nothing_behind(home, flags, cause):
    assert cause in run(home, "init", *flags, status=2).stderr
    assert not Path("policy.toml").exists() and not (home.folder / "ledger.db").exists()


def test_teams_replace_no_policy_file_and_no_applied_policy(home):
    Path("policy.toml").write_text("effective = 2026-01-01")
    assert "--policy" in run(home, "init", *TEAMS, status=2).stderr
    assert Path("policy.toml").read_text() == "effective = 2026-01-01"
    run(home, "policy", "apply", "policy.toml")
    assert "api-keys create" in run(home, "init", *TEAMS, "--policy", "other.toml", status=2).stderr
    assert not answer(home, "api-keys", "list")["keys"]
