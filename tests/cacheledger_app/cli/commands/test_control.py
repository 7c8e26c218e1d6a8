import threading

import pytest

from cacheledger.core.controls import Controls, verify_controls
from cacheledger.home import Home
from cacheledger.transport.controls.channel import controls_folder
from tests.support.command import answer, run
from tests.support.controls import FakeReplica
from tests.support.events import POLICY, hit

WHY = ("--reason", "drill")


def published(home):
    data = (controls_folder(home) / "controls").read_bytes()
    return verify_controls(data, Controls, home.engine_keys("dubai").control_verifiers)


def test_each_command_publishes_with_no_consumer_running(home, tmp_path):
    (policy := tmp_path / "p.toml").write_text(POLICY)
    run(home, "policy", "apply", policy)
    assert published(home).policies[0].text == POLICY
    off = answer(home, "switch", "off", "--entity", "alpha", "--author", "ana", *WHY)
    assert (off["author"], off["reason"], off["state"]) == ("ana", "drill", "pending")
    assert [each.id for each in published(home).switches] == [off["control"]]
    run(home, "switch", "on", off["control"], *WHY)
    purge = answer(home, "purge", "--entity", "alpha", "--document", "d1", *WHY)["control"]
    run(home, "flush", "--engine", "dubai", *WHY)
    assert (published(home).switches, [each.flush for each in published(home).purges]) == ((), [False, True])
    run(home, "purge", "--abandon", purge, *WHY)
    assert [row["state"] for row in answer(home, "controls")["purges"]] == ["pending", "not_purged"]


def test_waiting_succeeds_only_once_every_engine_has_acknowledged(ledger, home):
    replica = FakeReplica(ledger)
    switch = answer(home, "switch", "off", "--all", "--wait", 0, *WHY, status=1)["control"]
    late = threading.Timer(0.5, replica.acknowledge)
    late.start()
    assert answer(home, "controls", switch, "--wait", 30)["done"] is True
    late.join()
    FakeReplica(ledger, "lon", boot="00000000000000bb", mode="observe")
    assert "not enforcing" in run(home, "controls", switch, "--wait", 30, status=1).stderr


def test_an_id_that_the_ledger_never_saw_is_pointed_out(ledger, home):
    FakeReplica(ledger).say(hit())
    printed = run(home, "purge", "--entity", "omega", "--person", "x", "--model", "m", *WHY).stdout
    assert [f"No traffic has this {each}" in printed for each in ("entity", "person", "model")] == [
        True,
        True,
        False,
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("switch", "off", *WHY), "--all"),
        (("switch", "off", "--all", "--entity", "a", *WHY), "--all"),
        (("switch", "off", "--entity", "", *WHY), "printable"),
        (("switch", "off", "--project", "p", *WHY), "name the entity"),
        (("switch", "off", "--type", "toolz", *WHY), "not a segment type"),
        (("switch", "off", "--all", "--reason", " "), "give a reason"),
        (("switch", "on", 7, *WHY), "no pause 7"),
        (("purge", *WHY), "say what to purge"),
        (("purge", "--abandon", 7, *WHY), "no purge 7"),
        (("flush", *WHY), "--all"),
        (("revalidate", "--entity", "a", *WHY), "either a person or a document"),
        (("controls", 10**30), "no pause or purge"),
    ],
)
def test_an_ambiguous_control_is_refused_and_records_nothing(ledger, home, arguments, message):
    assert message in run(home, *arguments, status=2).stderr
    assert not any(ledger.sizes().values())


def test_a_host_without_the_keys_records_but_neither_signs_nor_invents_a_pseudonym(tmp_path, postgres_url):
    home = Home(tmp_path / "home", postgres_url)
    run(home, "switch", "off", "--all", *WHY)
    assert "pseudonym key" in run(home, "purge", "--entity", "a", "--person", "p", *WHY, status=2).stderr
    assert not (home.folder / "keys").exists()
