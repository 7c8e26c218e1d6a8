"""Whatever is recorded fits in one Kafka message."""

import shutil

import pytest

from cacheledger.core import controls_size
from cacheledger.core.controls import (
    MAX_CONTROLS,
    MAX_CONTROLS_BYTES,
    Controls,
    ControlTarget,
    KillSwitch,
    Purge,
    sign_controls,
)
from cacheledger.core.controls_size import SHARE_BYTES, ControlsFull, encoded_bytes, fit_purges
from cacheledger.core.enforcement.targets import covers
from cacheledger.core.keys import pseudonym
from cacheledger.core.scopes import Identity
from cacheledger.home import Home
from cacheledger.transport.controls.receiver import ControlsReceiver
from ledger.ledger import Ledger
from ledger.services.api_keys import create_api_key
from ledger.services.controls import size
from ledger.services.controls.purges import abandon_purge
from ledger.services.public_prompts import approve_public_prompt
from tests.support.command import run
from tests.support.controls import ANA, active_controls, add_control, record_control
from tests.support.events import POLICY, hit, labels, send

ACTS = {
    "switches": lambda ledger, n: record_control(ledger, "switch_off", ControlTarget(entity=f"ع{n}")),
    "purges": lambda ledger, n: record_control(ledger, "purge", ControlTarget(entity=f"ع{n}")),
    "API keys": lambda ledger, n: create_api_key(ledger, ANA, entity=f"ع{n}"),
    "public prompts": lambda ledger, n: approve_public_prompt(ledger, ANA, f"p{n}", f"Be brief. {n}" * 9),
}


def received(home):
    receiver = ControlsReceiver(home, home.engine_keys("dubai"))
    receiver.poll()
    return receiver.state().controls


def fill(ledger, part):
    """Repeats the act until it is refused, and checks that the refused one left no trace."""
    with pytest.raises(ControlsFull, match=f"the {part.replace('switches', 'pauses')} sent to engines"):
        for number in range(50):
            before = ledger.sizes()
            ACTS[part](ledger, number)
    assert ledger.sizes() == before
    assert 0 < len(getattr(active_controls(ledger), part.lower().replace(" ", "_"))) == number


def test_policies_for_later_are_refused_before_they_outgrow_a_message(ledger, tmp_path):
    def apply(year, status=0):
        text = POLICY.replace("2026-01-01", f"{year}-01-01") + "#" + "x" * 500_000
        (tmp_path / "policy.toml").write_text(text)
        return run(ledger.home, "policy", "apply", tmp_path / "policy.toml", status=status)

    for year in range(2101, 2105):
        apply(year)
    assert "the policies sent to engines would take" in apply(2105, status=2).output
    assert len(ledger.policies().versions) == len(received(ledger.home).policies) == 4
    apply(2020)  # It is in force at once, so the others need not be sent.
    assert [each.version for each in received(ledger.home).policies] == [5]


def test_each_part_is_refused_at_its_own_share_and_takes_no_room_from_another(each_ledger, monkeypatch):
    for part in ACTS:
        monkeypatch.setitem(SHARE_BYTES, part, 400)
        fill(each_ledger, part)
    controls = active_controls(each_ledger)
    for part in (controls.switches, controls.purges, controls.api_keys, controls.public_prompts):
        assert encoded_bytes(part) <= 400


def test_full_shares_and_headroom_fit_in_a_message(home):
    empty = Controls("l" * 256, 2**63, 2**63)
    envelope = len(sign_controls(empty, home.key("control"))) + 2 * len(str(Controls.__struct_fields__))
    assert envelope + sum(SHARE_BYTES.values()) + controls_size.HEADROOM_BYTES <= MAX_CONTROLS_BYTES
    assert MAX_CONTROLS * encoded_bytes(Purge(2**40, ControlTarget(), True)) < controls_size.HEADROOM_BYTES
    for control in (
        KillSwitch(2**40, ControlTarget(), "exposure_limit"),
        Purge(2**40, ControlTarget(), True),
    ):
        assert encoded_bytes([control]) - encoded_bytes(control.target) - 1 <= size._AROUND_TARGET_BYTES


@pytest.mark.parametrize("headroom", ["left", "used up"])
def test_no_size_refuses_an_erasure_a_flush_of_all_an_ending_or_a_restore(
    ledger, tmp_path, monkeypatch, headroom
):
    home = ledger.home
    ledger.apply_policy(POLICY, "p", "ana")
    person = pseudonym(home.key("pseudonym"), "person", "alpha", "noor")
    send(ledger, [hit(person=person)])
    purge, switch = (add_control(ledger, act, entity="alpha") for act in ("purge", "switch_off"))
    for part in ("purges", "switches"):
        monkeypatch.setitem(SHARE_BYTES, part, 0)
    if headroom == "used up":
        monkeypatch.setattr(controls_size, "HEADROOM_BYTES", 90)
    run(home, "backup", tmp_path / "backup")
    with pytest.raises(ControlsFull):
        record_control(ledger, "flush", "dubai")

    run(home, "erase", "--entity", "alpha", "--person", "noor", "--reason", "asked", "--wait", 0)
    erasure = received(home).purges[-1]
    assert (erasure.target.people, erasure.flush) == (
        ((person,), False) if headroom == "left" else ((), True)
    )
    flush = record_control(ledger, "flush", None)
    record_control(ledger, "switch_on", switch)
    abandon_purge(ledger, ANA, purge, "the engine is gone")
    assert [each.id for each in received(home).purges] == [erasure.id, flush]

    shutil.copytree(home.folder / "keys", tmp_path / "new/keys")
    run(Home(tmp_path / "new"), "restore", tmp_path / "backup", "--journal", home.folder / "journal")
    with Ledger(Home(tmp_path / "new")) as restored:
        assert [each.target.people for each in active_controls(restored).purges] == [(), (person,)]


def test_a_purge_too_large_to_send_becomes_one_that_covers_all_that_it_did():
    documents = tuple(f"pseudonym-1:{number:024x}" for number in range(250_000))
    small, huge = (
        Purge(1, ControlTarget(entity="beta")),
        Purge(2, ControlTarget(entity="alpha", documents=documents)),
    )
    assert encoded_bytes(huge) > MAX_CONTROLS_BYTES
    kept, widened = fit_purges([small, huge])
    assert (kept, widened.id) == (small, 2) and encoded_bytes(widened) < 100
    public = labels("document", "public", "public", document=documents[0])
    assert all(covers(each, public, Identity("alpha"), "dubai", "m") for each in (huge, widened))
