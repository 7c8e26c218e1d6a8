"""Purges that an engine does not answer: a dead tracker, the limit of open purges, and retirement."""

from dataclasses import replace

import pytest

from cacheledger.core.controls import ControlTarget
from cacheledger.core.errors import BadInput
from cacheledger.core.events import EventLoss, Heartbeat
from cacheledger.core.keys import pseudonym
from cacheledger.core.times import Period
from ledger.access import EVERYONE, administrator
from ledger.analytics.coverage import coverage
from ledger.analytics.reader import Filters, LedgerReader
from ledger.ledger import Ledger
from ledger.services.controls import changes
from ledger.services.controls.acknowledgements import read_progress
from ledger.services.controls.actions import PurgeClosed
from ledger.services.controls.purges import abandon_purge, flush_cache
from ledger.services.controls.switches import pause_reuse, resume_reuse
from ledger.services.controls.targets import TargetSelection
from ledger.services.controls.watcher import ControlWatcher
from ledger.services.privacy.erasure import erase
from tests.support.clock import FakeClock
from tests.support.command import run
from tests.support.controls import ANA, FakeReplica, active_controls, add_control
from tests.support.events import POLICY, hit

LIMIT = 5


@pytest.fixture
def clock(ledger):
    ledger.clock = FakeClock()
    ledger.clock.advance(-3600)  # The commands run on the system's clock, which must not be behind.
    ledger.apply_policy(POLICY, "policy", "ana")
    return ledger.clock


def states(ledger, purge):
    with LedgerReader(ledger, EVERYONE) as reader:
        return [each.state for each in read_progress(reader, purge)]


@pytest.mark.parametrize(
    ("first", "second", "lost_earlier", "state"),
    [
        ("p1", "p1", False, "not_enforcing"),
        ("p1", "p2", True, "ended"),
        (None, None, True, "not_enforcing"),
        (None, None, False, "ended"),
    ],
)
def test_a_purge_ends_with_the_engines_process_and_not_with_its_tracker(
    ledger, clock, first, second, lost_earlier, state
):
    FakeReplica(ledger, mode="observe", process=first)
    purge, stalled_at = add_control(ledger, "purge", entity="alpha"), clock.now_ms()
    clock.advance(10)
    restarted = FakeReplica(ledger, boot="00000000000000bb", mode="observe", process=second)
    if lost_earlier:
        restarted.say(EventLoss(clock.now_ms(), stalled_at, 7, "hand-off full"))
    assert states(ledger, purge) == [state]


@pytest.fixture
def full(ledger, clock, monkeypatch):
    """As many open purges as may be, which a silent engine never reports."""
    monkeypatch.setattr(changes, "MAX_CONTROLS", LIMIT)
    anna = pseudonym(ledger.home.key("pseudonym"), "person", "alpha", "anna")
    replica = FakeReplica(ledger)
    replica.say(hit(person=anna, at=clock.now_ms()))
    purges = [add_control(ledger, "purge", entity="alpha") for _ in range(LIMIT)]
    clock.advance(120)
    return replica, purges


@pytest.mark.parametrize(
    "act",
    [
        lambda ledger: erase(ledger, ANA, "alpha", "Asked.", person="anna", wait_s=0),
        lambda ledger: flush_cache(ledger, ANA, None, "Incident.", everything=True),
    ],
)
def test_at_the_limit_an_erasure_or_a_flush_replaces_the_oldest_purges_with_a_flush(ledger, full, act):
    with pytest.raises(BadInput, match="the limit"):
        add_control(ledger, "purge", entity="beta")
    act(ledger)
    sent = active_controls(ledger).purges
    assert len(sent) <= LIMIT and [each.target for each in sent if each.flush] == [ControlTarget()]
    assert states(ledger, full[1][0]) == ["not_purged"]


def test_a_backup_that_was_taken_at_the_limit_is_restored_with_its_later_erasure(ledger, full, tmp_path):
    run(ledger.home, "backup", tmp_path / "backup")
    abandon_purge(ledger, ANA, full[1][0], "Room.")
    erase(ledger, ANA, "alpha", "Asked.", person="anna", wait_s=0)
    home = replace(ledger.home, database_url=f"sqlite:///{tmp_path}/new.db")
    assert "Links destroyed again: 1." in run(home, "restore", tmp_path / "backup").stdout
    with Ledger(home) as restored:
        assert active_controls(restored).purges[-1].target.people


def test_retiring_a_silent_engine_closes_its_purges_unconfirmed_and_its_return_flushes_it(
    ledger, clock, full
):
    replica, purges = full
    watcher = ControlWatcher(ledger)
    assert watcher.step() == 0
    assert (
        "the engines are: dubai" in run(ledger.home, "retire", "dubia", "--reason", "Gone.", status=2).stderr
    )
    run(ledger.home, "retire", "dubai", "--reason", "Gone.")
    assert (watcher.step(), active_controls(ledger).purges) == (LIMIT, ())
    assert states(ledger, purges[0]) == ["retired"]
    assert {each.act.reason for each in ledger.admin_actions(PurgeClosed)} == {
        "A replica was retired, and never reported. No other is awaited."
    }
    clock.advance(7200)
    with LedgerReader(ledger, EVERYONE) as reader:
        since, ever = (coverage(reader, Filters(Period(start))) for start in (clock.now_ms(), 0))
    assert [[gap.kind for gap in each.holes] for each in (since, ever)] == [["no_data"], ["unknown_tail"]]

    replica.say(Heartbeat(clock.now_ms()))
    assert [watcher.step(), watcher.step()] == [1, 0]
    [flush] = active_controls(ledger).purges
    assert (flush.flush, flush.target.engine, states(ledger, purges[0])) == (True, "dubai", ["not_purged"])
    assert "nothing to retire" in run(ledger.home, "retire", "dubai", "--reason", "Gone.", status=2).stderr


def test_a_second_operators_switch_is_recorded_and_reuse_returns_when_both_are_ended(ledger, clock):
    def pause(author, reason):
        return pause_reuse(ledger, administrator(author), TargetSelection(entity="alpha"), reason).entry

    first, again, second = pause("ana", "Audit."), pause("ana", "Audit."), pause("ben", "Audit.")
    assert first == again != second
    resume_reuse(ledger, ANA, first, "Done.")
    assert [each.id for each in active_controls(ledger).switches] == [second]
    assert pause("ben", "Another matter.") != second
