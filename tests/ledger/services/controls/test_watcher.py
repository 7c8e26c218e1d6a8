"""The watcher: exposure limits, finding rates and budgets that trigger controls. Time is fake."""

import itertools
import threading

import pytest

from cacheledger.clock import now_ms
from cacheledger.core.controls_size import SHARE_BYTES
from cacheledger.core.errors import BadInput, Unavailable
from cacheledger.core.keys import pseudonym
from ledger.analytics import projections
from ledger.analytics.reader import LedgerReader
from ledger.services.controls import watcher
from ledger.services.controls.waiting import wait_for_engines
from ledger.services.controls.watcher import ControlWatcher
from ledger.store import vault
from tests.support import damage
from tests.support.command import answer, run
from tests.support.controls import ANA, FakeReplica, active_controls, add_control, end_switch
from tests.support.events import POLICY, exposure, hit, labels

pytestmark = pytest.mark.usefixtures("clock")

REQUESTS = (f"r{n}" for n in itertools.count())


def apply_rule(ledger, table, **settings):
    lines = "\n".join(f"{key} = {value!r}" for key, value in {"id": "rule", **settings}.items())
    ledger.apply_policy(f"{POLICY}\n[[{table}]]\n{lines}", "p", "ana")


def pseudonym_of(ledger, who="noor", kind="person"):
    return pseudonym(ledger.home.key("pseudonym"), kind, "alpha", who)


def reuse(replica, times=1, who="noor", ahead_ms=0, segments=1, **more):
    replica.ledger.clock.sleep(0.002)
    at = now_ms() + ahead_ms
    of = labels(
        **{"scope": "user", "sensitivity": "personal", "person": pseudonym_of(replica.ledger, who), **more}
    )
    requests = itertools.islice(REQUESTS, times)
    replica.say(
        *(
            exposure(each, at=at, written_at=at, of=of, shared="user")
            for each in requests
            for _ in range(segments)
        )
    )
    replica.ledger.clock.sleep(0.002)


def leak(replica, times, owner="alpha", ahead_ms=0):
    replica.ledger.clock.sleep(0.002)
    at, of = now_ms() + ahead_ms, labels(owner=owner)
    recipient = "beta" if owner == "alpha" else "alpha"
    replica.say(*(exposure(next(REQUESTS), recipient, at=at, of=of) for _ in range(times)))
    replica.ledger.clock.sleep(0.002)


def test_with_no_rule_the_watcher_opens_no_projection(ledger):
    ledger.apply_policy(POLICY, "p", "ana")
    add_control(ledger, "switch_off")
    assert ControlWatcher(ledger).step() == 0
    assert not ledger.home.projections.exists()


def test_requests_are_counted_across_replicas_and_trip_once(each_ledger):
    ledger, control_watcher = each_ledger, ControlWatcher(each_ledger)
    apply_rule(ledger, "exposure_limits", reuses=4)
    first, second = FakeReplica(ledger), FakeReplica(ledger, replica=1, boot="00000000000000bb")
    reuse(first, 2, segments=3)
    reuse(first, 3, who="omar")
    reuse(first, 9, sensitivity="confidential")
    assert control_watcher.step() == 0
    reuse(second)
    assert control_watcher.step() == 0
    reuse(second)
    assert control_watcher.step() == 1
    [switch] = active_controls(ledger).switches
    assert (switch.cause, switch.target.people) == ("exposure_limit", (pseudonym_of(ledger),))
    reuse(first, 5)
    assert [control_watcher.step(), ControlWatcher(ledger).step()] == [0, 0]


def test_counts_add_up_over_the_logs_of_partitions(ledger):
    from cacheledger.core.batches import Batch
    from ledger.store.writer import DecodedBatch, LogWriter

    apply_rule(ledger, "exposure_limits", reuses=2)
    control_watcher = ControlWatcher(ledger)
    for number in range(2):
        of = labels(sensitivity="personal", person=pseudonym_of(ledger))
        batch = Batch("dubai", number, f"{number:016x}", 0, [exposure(f"q{number}", at=now_ms() + 5, of=of)])
        LogWriter(ledger.database, ledger.parsed_policies).write(
            f"kafka-{number}", [DecodedBatch(batch, "d", bytes)], {}, now_ms() + 5
        )
        assert control_watcher.step() == number


def test_racing_watchers_record_one_trip(each_ledger):
    apply_rule(each_ledger, "exposure_limits", reuses=1)
    reuse(FakeReplica(each_ledger))
    threads = [threading.Thread(target=ControlWatcher(each_ledger).step) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(active_controls(each_ledger).switches) == 1


def test_revalidation_lifts_the_limit_and_only_new_reuse_trips_it_again(ledger, home):
    apply_rule(ledger, "exposure_limits", reuses=2)
    replica, control_watcher = FakeReplica(ledger), ControlWatcher(ledger)
    reuse(replica, 2, ahead_ms=60_000)
    assert control_watcher.step() == 1
    done = answer(home, "revalidate", "--entity", "alpha", "--person", "noor", "--reason", "checked")
    assert len(done["switched_on"]) == 1
    reuse(replica)
    assert [control_watcher.step(), ControlWatcher(ledger).step(), active_controls(ledger).switches] == [
        0,
        0,
        (),
    ]
    reuse(replica)
    assert control_watcher.step() == 1


def test_a_limit_that_needs_consent_is_not_lifted_without_it(ledger, home):
    apply_rule(ledger, "exposure_limits", reuses=2, action="consent")
    replica, control_watcher = FakeReplica(ledger), ControlWatcher(ledger)
    renew = ("revalidate", "--entity", "alpha", "--person", "noor", "--reason", "checked")
    reuse(replica)
    run(home, *renew)
    reuse(replica)
    assert control_watcher.step() == 1
    assert "needs consent" in run(home, *renew).stdout
    assert active_controls(ledger).switches
    run(home, *renew, "--consent")
    assert (control_watcher.step(), active_controls(ledger).switches) == (0, ())


def test_the_count_is_the_data_subjects_or_else_the_documents(ledger):
    apply_rule(ledger, "exposure_limits", reuses=2, action="purge")
    replica, file = FakeReplica(ledger), pseudonym_of(ledger, "cv", "document")
    for reader in ("ali", "omar"):
        reuse(
            replica,
            who=reader,
            subjects=(pseudonym_of(ledger),),
            document=pseudonym_of(ledger, "chart", "document"),
        )
        reuse(replica, who=reader, document=file)
    assert [ControlWatcher(ledger).step(), ControlWatcher(ledger).step()] == [2, 0]
    assert {each.target.people + each.target.documents for each in active_controls(ledger).purges} == {
        (pseudonym_of(ledger),),
        (file,),
    }


def test_reuse_past_the_time_limit_trips(ledger, clock):
    apply_rule(ledger, "exposure_limits", after_s=1)
    replica, control_watcher = FakeReplica(ledger), ControlWatcher(ledger)
    reuse(replica, 5)
    assert control_watcher.step() == 0
    clock.advance(1)
    reuse(replica)
    assert control_watcher.step() == 1


def test_earlier_reuse_replayed_traffic_and_erased_people_trip_nothing(ledger):
    real, traced = FakeReplica(ledger), FakeReplica(ledger, "trace", boot="00000000000000bb", origin="trace")
    reuse(real)
    apply_rule(ledger, "exposure_limits", reuses=1)
    reuse(traced)
    reuse(real, who="omar")
    with ledger.database.writing() as connection:
        vault.erase(connection, [pseudonym_of(ledger, "omar")], now_ms())
    assert ControlWatcher(ledger).step() == 0


def test_a_trigger_that_has_no_room_does_not_keep_a_purge_from_closing(ledger, monkeypatch, caplog):
    apply_rule(ledger, "exposure_limits", reuses=1)
    replica, purge = FakeReplica(ledger), add_control(ledger, "purge", entity="beta")
    ledger.clock.sleep(watcher.SETTLE_MS / 1000)
    replica.acknowledge()
    replica.purged(purge)
    reuse(replica)
    monkeypatch.setitem(SHARE_BYTES, "switches", 0)
    assert ControlWatcher(ledger).step() == 1
    assert (active_controls(ledger).purges, active_controls(ledger).switches) == ((), ())
    assert "tripped, but the pauses sent to engines would take" in caplog.text


@pytest.mark.parametrize("limit", ["count", "size"])
def test_too_many_triggers_become_one_switch_on_the_entity(ledger, monkeypatch, limit):
    if limit == "count":
        monkeypatch.setattr(watcher, "MAX_TRIGGERED_CONTROLS", 1)
    else:
        monkeypatch.setattr("ledger.services.controls.size._TRIGGERED_SHARE", 1e-5)
    apply_rule(ledger, "exposure_limits", reuses=1)
    replica = FakeReplica(ledger)
    for who in "abcd":
        reuse(replica, who=who)
    assert [ControlWatcher(ledger).step(), ControlWatcher(ledger).step()] == [2, 0]
    assert [(each.target.entity, len(each.target.people)) for each in active_controls(ledger).switches] == [
        ("alpha", 1),
        ("alpha", 0),
    ]


@pytest.mark.parametrize(
    ("per", "target"), [("entity", ("alpha", None)), ("engine", (None, "dubai")), ("all", (None, None))]
)
def test_a_finding_rate_trips_once_and_not_again_on_the_same_evidence(ledger, per, target):
    apply_rule(ledger, "finding_limits", findings=3, codes=["cross_entity"], per=per)
    replica, control_watcher = FakeReplica(ledger), ControlWatcher(ledger)
    leak(replica, 2, ahead_ms=60_000)
    assert control_watcher.step() == 0
    leak(replica, 1)
    assert [control_watcher.step(), control_watcher.step(), ControlWatcher(ledger).step()] == [1, 0, 0]
    [switch] = active_controls(ledger).switches
    assert (switch.target.entity, switch.target.engine) == target
    end_switch(ledger, switch.id)
    leak(replica, 2)
    assert [control_watcher.step(), ControlWatcher(ledger).step()] == [0, 0]
    leak(replica, 1)
    assert control_watcher.step() == 1


def test_a_finding_rate_counts_a_segment_that_was_served_in_chunks_once(ledger):
    apply_rule(ledger, "finding_limits", findings=2, codes=["cross_entity"])
    replica, now = FakeReplica(ledger), ledger.clock.now_ms()
    replica.say(*(exposure("r2", "beta", at=now) for _ in range(4)))
    assert ControlWatcher(ledger).step() == 0
    replica.say(exposure("r2", "beta", "another writer", at=now))
    assert ControlWatcher(ledger).step() == 1


def test_an_overspent_budget_trips_once_for_its_period_and_amount(ledger, home, tmp_path):
    def load(amount):
        sheet = tmp_path / "budgets.csv"
        sheet.write_text(
            f"Entity,Model,Amount,Unit,Period,Kill switch\n"
            f"alpha,M,{amount},tokens,year,Yes\nbeta,,1,tokens,year,\n"
        )
        run(home, "budgets", "load", sheet)

    load(150)
    replica = FakeReplica(ledger)
    replica.say(hit("a", at=now_ms()), hit("b", "beta", at=now_ms()))
    assert ControlWatcher(ledger).step() == 0
    replica.say(hit("c", at=now_ms()))
    assert [ControlWatcher(ledger).step(), ControlWatcher(ledger).step()] == [1, 0]
    [switch] = active_controls(ledger).switches
    assert (switch.target.entity, switch.target.model) == ("alpha", "m")
    end_switch(ledger, switch.id)
    replica.say(hit("d", at=now_ms()))
    assert ControlWatcher(ledger).step() == 0
    load(250)
    assert ControlWatcher(ledger).step() == 1


def test_a_budget_on_a_segment_type_trips_a_switch_on_that_type_alone(ledger, home, tmp_path):
    (sheet := tmp_path / "b.csv").write_text(
        "entity,segment type,amount,unit,period,kill switch\n"
        "alpha,user,99,tokens,year,yes\nalpha,document,99,tokens,year,yes\n"
    )
    run(home, "budgets", "load", sheet)
    FakeReplica(ledger).say(hit("a", at=now_ms()))
    assert [ControlWatcher(ledger).step(), ControlWatcher(ledger).step()] == [1, 0]
    [switch] = active_controls(ledger).switches
    assert (switch.target.entity, switch.target.type) == ("alpha", "user")


def test_a_budget_still_trips_after_its_projection_was_zeroed(ledger, home, tmp_path):
    (sheet := tmp_path / "b.csv").write_text(
        "entity,amount,unit,period,kill switch\nalpha,99,tokens,year,yes\n"
    )
    run(home, "budgets", "load", sheet)
    FakeReplica(ledger).say(hit("a", at=now_ms()))
    projections.catch_up(ledger)
    damage.zero(damage.projection(home, "hits"), None)
    assert ControlWatcher(ledger).step() == 1


def test_a_budget_that_no_switch_can_match_may_not_trip(home, tmp_path):
    (sheet := tmp_path / "b.csv").write_text("entity,agent,amount,unit,kill switch\nalpha,bot,1,tokens,yes\n")
    assert "not by agent" in run(home, "budgets", "load", sheet, status=2).stderr


@pytest.mark.parametrize(
    ("table", "settings", "message"),
    [
        ("exposure_limits", {}, "give reuses, after_s or both"),
        ("exposure_limits", {"reuses": 0}, "from 1"),
        ("exposure_limits", {"reuses": 1, "entity": "alpah"}, "did you mean 'alpha'"),
        ("finding_limits", {"findings": 1, "codes": ["cross-entity"]}, "did you mean 'cross_entity'"),
    ],
)
def test_a_limit_that_could_never_trip_is_refused(ledger, table, settings, message):
    with pytest.raises(BadInput, match=message):
        apply_rule(ledger, table, **settings)


def test_a_purge_closes_while_the_projections_cannot_be_read(ledger, monkeypatch):
    apply_rule(ledger, "exposure_limits", reuses=4)
    replica = FakeReplica(ledger)
    purge = add_control(ledger, "purge", entity="alpha")
    replica.acknowledge()
    replica.purged(purge)
    ledger.clock.sleep(61)

    def down(*_, **__):
        raise Unavailable("the storage is down")

    monkeypatch.setattr(LedgerReader, "__init__", down)
    assert wait_for_engines(ledger, ANA, purge, 0) == "evicted"
    with pytest.raises(Unavailable):
        ControlWatcher(ledger).step()
    assert not active_controls(ledger).purges
