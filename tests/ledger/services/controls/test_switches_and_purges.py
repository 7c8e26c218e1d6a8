"""Switches and purges: what is recorded, what is sent to engines, and what they acknowledge."""

import pytest

from cacheledger.clock import now_ms
from cacheledger.core.errors import BadInput
from cacheledger.core.events import CacheContract, EngineStop, EventLoss, Heartbeat
from cacheledger.core.keys import pseudonym
from ledger.access import EVERYONE, Viewer, administrator
from ledger.analytics.reader import LedgerReader
from ledger.reports.compliance.audit import audit_trail
from ledger.reports.controls import control, controls
from ledger.services.controls import changes, watcher
from ledger.services.controls.purges import abandon_purge
from ledger.services.controls.switches import pause_reuse, resume_reuse
from ledger.services.controls.targets import TargetSelection
from ledger.store import tables, vault
from tests.support.clock import FakeClock
from tests.support.command import answer
from tests.support.controls import ANA, FakeReplica, active_controls, add_control, end_switch
from tests.support.events import POLICY, leaves


@pytest.fixture
def settled(monkeypatch):
    monkeypatch.setattr(watcher, "SETTLE_MS", 0)


def replica_states(ledger, entry, *keys):
    with LedgerReader(ledger, EVERYONE) as reader:
        rows = control(reader, entry).table("replicas").rows
    return [tuple(row[key] for key in keys) if keys else row["state"] for row in rows]


def test_the_version_grows_with_each_change_and_only_then(each_ledger):
    ledger = each_ledger
    assert active_controls(ledger).version == 0
    switch = add_control(ledger, "switch_off", entity="alpha", type="Tool output")
    assert add_control(ledger, "switch_off", entity="alpha", type="tool_output") == switch
    ledger.home.rotate("checkpoint")
    ledger.sign()
    held = active_controls(ledger)
    assert (held.version, [each.target.type for each in held.switches]) == (switch + 1, ["tool_output"])
    ended = end_switch(ledger, switch)
    assert (active_controls(ledger).version, active_controls(ledger).switches) == (ended + 1, ())
    with pytest.raises(BadInput, match="no pause"):
        resume_reuse(ledger, ANA, switch, "again")


def test_engines_get_the_policy_in_force_and_those_to_come(ledger):
    for day in ("2020-01-01", "2021-01-01", "2999-01-01"):
        ledger.apply_policy(f"effective = {day}", "p", "ana")
    assert [each.version for each in active_controls(ledger).policies] == [2, 3]


@pytest.mark.parametrize("kind", ["person", "document", "conversation"])
def test_the_log_holds_no_id_pseudonym_or_free_text_about_anyone(ledger, kind):
    keys = [ledger.home.key("pseudonym"), ledger.home.rotate("pseudonym")]
    purge = add_control(ledger, "purge", "Noor asked us", entity="alpha", **{kind: "noor-7"})
    names = tuple(pseudonym(key, kind, "alpha", "noor-7") for key in keys)
    [sent] = active_controls(ledger).purges
    assert sent.target.people + sent.target.documents + sent.target.conversations == names
    log = b"".join(leaves(ledger, "admin")).decode()
    assert not [each for each in ("Noor", "noor-7", *names) if each in log]
    with LedgerReader(ledger, EVERYONE) as reader:
        assert control(reader, purge).value("reason") == "Noor asked us"


def test_a_purge_outlives_erasure_until_every_engine_reports_and_then_leaves_nothing(each_ledger, settled):
    ledger = each_ledger
    quick, slow = FakeReplica(ledger), FakeReplica(ledger, replica=1, boot="00000000000000bb")
    name = pseudonym(ledger.home.key("pseudonym"), "person", "alpha", "noor")
    purge = add_control(ledger, "purge", "Noor asked us", entity="alpha", person="noor")
    with ledger.database.writing() as connection:
        vault.erase(connection, [name], now_ms())
    quick.purged(purge, {"device": 10})
    assert watcher.ControlWatcher(ledger).step() == 0
    assert active_controls(ledger).purges[0].target.people == (name,)
    slow.purged(purge)
    assert [watcher.ControlWatcher(ledger).step() for _ in range(2)] == [1, 0]
    assert active_controls(ledger).purges == ()
    with ledger.database.reading() as connection:
        assert name not in repr([connection.execute(t.select()).all() for t in tables.metadata.sorted_tables])
    with LedgerReader(ledger, EVERYONE) as reader:
        receipt = control(reader, purge)
    assert [receipt.value(key) for key in ("reason", "state", "done")] == ["Erased.", "evicted", True]


def test_a_new_purge_stays_open_for_engines_that_have_not_reported_yet(ledger):
    add_control(ledger, "purge", entity="alpha")
    assert watcher.ControlWatcher(ledger).step() == 0
    assert len(active_controls(ledger).purges) == 1


def test_a_switch_is_pending_until_acknowledged_and_an_observer_never_acknowledges(ledger):
    ledger.apply_policy(POLICY, "p", "ana")
    enforcing = FakeReplica(ledger, "fra", boot="00000000000000bb")
    observing = FakeReplica(ledger, "lon", boot="00000000000000cc", mode="observe")
    enforcing.acknowledge()
    switch = add_control(ledger, "switch_off")
    assert replica_states(ledger, switch) == ["pending", "pending", "not_enforcing"]
    enforcing.acknowledge()
    observing.acknowledge()
    assert replica_states(ledger, switch) == ["pending", "acknowledged", "not_enforcing"]
    assert replica_states(ledger, add_control(ledger, "switch_off", engine="fra")) == ["pending"]
    FakeReplica(ledger, "fra", boot="00000000000000dd")
    assert replica_states(ledger, switch)[1] == "pending"


def test_both_processes_of_a_rolling_restart_must_acknowledge(ledger, clock):
    old, new = FakeReplica(ledger), FakeReplica(ledger, boot="00000000000000bb")
    clock.advance(1)
    old.say(Heartbeat(now_ms()))
    switch = add_control(ledger, "switch_off")
    new.acknowledge()
    assert replica_states(ledger, switch) == ["pending", "acknowledged"]


def test_a_receipt_distinguishes_unreachable_from_evicted_by_tier(ledger, settled, clock):
    replica = FakeReplica(ledger, contract=CacheContract("m", tiers=("device", "host")))
    purge = add_control(ledger, "purge", entity="alpha")
    assert replica_states(ledger, purge) == ["pending", "pending"]
    replica.acknowledge()
    assert replica_states(ledger, purge) == ["unreachable", "unreachable"]
    replica.purged(purge, {"device": 90}, {"host": 40})
    assert replica_states(ledger, purge, "tier", "state", "evicted_tokens", "remaining_tokens") == [
        ("device", "evicted", 90, 0),
        ("host", "unreachable", 0, 40),
    ]
    for uncertainty in ({"in_flight": 1}, {"unobserved": True}):
        replica.purged(purge, {"device": 90, "host": 40}, **uncertainty)
        assert replica_states(ledger, purge) == ["unreachable", "unreachable"]
        assert watcher.ControlWatcher(ledger).step() == 0
    replica.purged(purge, {"device": 95, "host": 40})
    assert watcher.ControlWatcher(ledger).step() == 1
    clock.advance(1)
    FakeReplica(ledger, boot="00000000000000bb")
    FakeReplica(ledger, "new", boot="00000000000000cc")
    assert replica_states(ledger, purge, "state", "evicted_tokens") == [("evicted", 95), ("evicted", 40)]


def test_a_lower_tier_is_not_evicted_while_a_higher_one_could_refill_it(ledger):
    replica = FakeReplica(ledger, contract=CacheContract("m", tiers=("device", "host")))
    purge = add_control(ledger, "purge", entity="alpha")
    replica.purged(purge, {"host": 40}, {"device": 90})
    assert replica_states(ledger, purge) == ["unreachable", "unreachable"]


def test_a_restarted_tracker_ends_no_cache_and_a_restarted_engine_does(ledger, clock):
    FakeReplica(ledger, mode="observe")
    purge = add_control(ledger, "purge", entity="alpha")
    clock.advance(1)
    FakeReplica(ledger, mode="observe", boot="00000000000000bb").say(
        EventLoss(now_ms(), now_ms(), 0, "tracker restarted")
    )
    assert replica_states(ledger, purge) == ["not_enforcing"]
    clock.advance(1)
    FakeReplica(ledger, mode="observe", boot="00000000000000cc")
    assert replica_states(ledger, purge) == ["ended"]


def test_a_stop_ends_what_was_in_memory_but_not_in_storage(ledger):
    replica = FakeReplica(ledger, contract=CacheContract("m", tiers=("device", "storage")))
    purge = add_control(ledger, "purge", entity="alpha")
    replica.say(EngineStop(now_ms()))
    assert replica_states(ledger, purge) == ["ended", "pending"]


def test_an_abandoned_purge_is_never_called_unreachable(ledger):
    replica = FakeReplica(ledger)
    purge = add_control(ledger, "purge", entity="alpha")
    abandon_purge(ledger, ANA, purge, "host lost")
    replica.acknowledge()
    assert (replica_states(ledger, purge), active_controls(ledger).purges) == (["not_purged"], ())


def test_a_limited_viewer_sees_no_other_entitys_controls(ledger):
    theirs = add_control(ledger, "switch_off", entity="beta")
    add_control(ledger, "switch_off", "beta leaked")
    with LedgerReader(ledger, Viewer(frozenset({"alpha"}))) as reader:
        assert "beta" not in repr(controls(reader).table("switches").rows)
        assert controls(reader).value("switches_off") == 1
        with pytest.raises(BadInput):
            control(reader, theirs)


def test_the_audit_trail_says_what_was_switched(ledger):
    ledger.apply_policy(POLICY, "p", "ana")
    add_control(ledger, "switch_off", entity="alpha", type="tool_output")
    with LedgerReader(ledger, EVERYONE) as reader:
        newest = audit_trail(reader, log="admin").table("entries").rows[0]
    assert newest["words"] == "ana paused reuse for Alpha, tool output segments."


def test_past_the_limit_a_switch_is_refused_and_nothing_is_recorded(ledger, monkeypatch):
    monkeypatch.setattr(changes, "MAX_CONTROLS", 1)
    add_control(ledger, "switch_off", entity="alpha")
    before = ledger.sizes()
    with pytest.raises(BadInput, match="limit"):
        add_control(ledger, "switch_off", entity="beta")
    assert ledger.sizes() == before


def test_an_ended_pause_keeps_its_history_for_those_who_may_see_it(ledger):
    ledger.clock = FakeClock()
    pauses = [add_control(ledger, "switch_off", "leak", entity=each) for each in ("alpha", "beta")]
    pauses.append(pause_reuse(ledger, ANA, TargetSelection(), "beta leaks", everything=True).entry)
    ledger.clock.advance(90)
    for pause in pauses:
        resume_reuse(ledger, administrator("bo"), pause, "fixed")
    with LedgerReader(ledger, Viewer(frozenset({"alpha"}))) as reader:
        shared, own = controls(reader).table("resumed").rows
    keys = ("control", "author", "reason", "resumed_by", "resumed_reason", "paused_ms")
    assert [own[key] for key in keys] == [pauses[0], "ana", "leak", "bo", "fixed", 90_000]
    assert shared["reason"] == shared["resumed_reason"] == "Not shown: it may concern another entity."
    assert [row["control"] for row in answer(ledger.home, "controls")["resumed"]] == pauses[::-1]
