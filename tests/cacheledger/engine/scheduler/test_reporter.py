"""What a scheduler reports to its tracker, whichever engine it belongs to."""

from types import SimpleNamespace

import pytest

from cacheledger.core.controls import ControlTarget, Purge
from cacheledger.core.events import DecisionEvent
from cacheledger.engine.messages import (
    ControlsAdopted,
    EvictAck,
    EvictCommand,
    EvictTarget,
    KeepAlive,
    QueueChanged,
    RefusalDecided,
)
from cacheledger.engine.scheduler.evict_commands import run_evict_command
from cacheledger.engine.scheduler.reporter import ReplicaReporter
from tests.support.clock import FakeClock


def test_requests_waiting_when_a_purge_arrives_are_reported_before_it_and_again_when_they_leave():
    sent, queue = [], {"first": "a", "second": "b"}
    reporter = ReplicaReporter(sent.append, waiting=queue.items)
    adopted = ControlsAdopted(0, 2, (Purge(1, ControlTarget()),))
    reporter.forward(adopted)
    queue["later"] = "c"
    reporter.report_dequeued()
    del queue["first"]
    reporter.report_dequeued()
    assert sent == [QueueChanged({"first": "a", "second": "b"}, []), adopted, QueueChanged({}, ["first"])]


@pytest.mark.parametrize(("replica", "first", "recorded"), [(0, 0, 1), (1, 0, 0), (2, 2, 1)])
def test_only_the_first_replica_that_a_server_reaches_records_its_refusal(replica, first, recorded):
    sent = []
    ReplicaReporter(sent.append, replica).forward(
        RefusalDecided(DecisionEvent(1, "-", "a", "refused")), first
    )
    assert len(sent) == recorded


def test_an_idle_scheduler_sends_one_keep_alive_a_second():
    sent, clock = [], FakeClock()
    reporter = ReplicaReporter(sent.append, clock=clock)
    for _ in range(12):
        clock.advance(0.25)
        reporter.keep_alive()
    assert sent == [KeepAlive()] * 3


def test_each_eviction_is_reported_with_its_own_cause_before_the_command_is_acknowledged():
    steps = []
    cache = SimpleNamespace(evict=steps.append, report_events=steps.append)
    purged, expired = (EvictTarget(b"", (), (), 0, cause) for cause in ("purge", "expiry"))
    run_evict_command(EvictCommand([purged, expired]), cache, ReplicaReporter(steps.append))
    assert steps == ["pressure", purged, "purge", expired, "expiry", "pressure", EvictAck()]
