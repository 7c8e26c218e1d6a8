from zoneinfo import ZoneInfo

import pytest

from cacheledger.clock import now_ms
from cacheledger.core.batches import Batch
from cacheledger.core.events import HEARTBEAT_MS, EngineStop, EventLoss, Heartbeat
from cacheledger.core.times import DAY_MS, HOUR_MS, Period
from cacheledger.home import Home
from ledger.access import EVERYONE, SYSTEM
from ledger.analytics.coverage import coverage
from ledger.analytics.reader import Filters, LedgerReader
from ledger.reports.engineering.engines import engines
from ledger.services.dead_letters import retry_dead_letters
from ledger.store.rebuild import rebuild_state
from ledger.store.writer import DecodedBatch, LogWriter
from tests.support.clock import FakeClock
from tests.support.events import BOOT, POLICY, T0, deliver, hit, record, send, start

MARCH, APRIL = Period.month("2026-03"), Period.month("2026-04")
OTHER = "b" * 16


def covered(ledger, period=None):
    with LedgerReader(ledger, EVERYONE) as reader:
        return coverage(reader, Filters(period or Period()))


def kinds(ledger, period=None):
    return [gap.kind for gap in covered(ledger, period).holes]


def through_a_broker(ledger, events, skew_ms):
    arrival = DecodedBatch(Batch("dubai", 0, BOOT, 0, events), "digest", bytes, skew_ms)
    LogWriter(ledger.database, ledger.parsed_policies).write("kafka-0", [arrival], {}, now_ms())


def test_a_boot_that_starts_at_sequence_five_makes_only_earlier_periods_incomplete(ledger):
    send(ledger, [hit()], first=5)
    send(ledger, [EngineStop(APRIL.start + DAY_MS)])
    [gap] = covered(ledger, MARCH).holes
    assert (gap.first_sequence, gap.last_sequence, gap.events) == (0, 4, 5)
    assert kinds(ledger, Period.month("2026-02")) == ["gap"]
    assert covered(ledger, APRIL).complete


def test_a_gap_names_the_engine_and_its_dates_in_the_readers_time_zone(ledger):
    ledger.apply_policy(POLICY.replace("dubai = {", 'dubai = { name = "Dubai GPUs",'), "policy.toml", "test")
    send(ledger, [start(APRIL.start - HOUR_MS)])
    send(ledger, [EngineStop(APRIL.start + HOUR_MS)], first=4)
    with LedgerReader(ledger, EVERYONE) as reader:
        utc, riyadh = (coverage(reader, Filters(zone=ZoneInfo(each))) for each in ("UTC", "Asia/Riyadh"))
    assert [
        each.holes[0].explanation.removeprefix("Dubai GPUs: 3 events went missing ") for each in (utc, riyadh)
    ] == [
        "between 23:00 on 31 March 2026 and 01:00 on 1 April 2026 (UTC).",
        "between 02:00 and 04:00 on 1 April 2026 (Asia/Riyadh).",
    ]


@pytest.mark.parametrize(("after_ms", "complete"), [(20_000, False), (HOUR_MS, True)])
@pytest.mark.parametrize("kind", ["gap", "unknown_tail", "dropped"])
def test_a_gap_just_after_midnight_may_hold_a_request_admitted_before_it(ledger, kind, after_ms, complete):
    at = APRIL.start + after_ms
    send(ledger, [start(), Heartbeat(at)])
    if kind == "gap":
        send(ledger, [EngineStop(at + 5000)], first=3)
    elif kind == "dropped":
        send(ledger, [EventLoss(at, at, 1, "queue full"), EngineStop(at)])
    else:
        send(ledger, [start(at + 5000), EngineStop(at + 6000)], boot=OTHER)
    assert kinds(ledger, APRIL) == [kind]
    assert kinds(ledger, MARCH) == ([] if complete else [kind])


def test_of_two_replicas_the_one_that_fell_silent_is_named_from_then_on(ledger):
    ledger.apply_policy(POLICY.replace("dubai = {", "dubai = { replicas = 2,"), "policy.toml", "test")
    soon = now_ms() + 60_000
    send(ledger, [start(heartbeat_ms=60_000), Heartbeat(soon)])
    send(ledger, [start(heartbeat_ms=HEARTBEAT_MS), Heartbeat(APRIL.start + DAY_MS)], boot=OTHER, replica=1)
    ledger.clock = FakeClock(soon)
    answer = covered(ledger)
    assert [each.state for each in answer.replicas] == ["running", "silent"]
    assert answer.silent == ["dubai replica 1"]
    assert answer.holes[0].explanation.startswith(
        "dubai (server 1) has been silent since 00:00 on 2 April 2026"
    )
    assert covered(ledger, MARCH).complete
    assert "silent" in kinds(ledger, Period.month("2026-05"))


def test_events_that_arrive_late_are_not_called_silence(ledger):
    send(ledger, [start(now_ms() - 60_000, heartbeat_ms=HEARTBEAT_MS)])
    assert "delayed, or its clock is slow" in covered(ledger).holes[0].explanation


def test_a_crash_leaves_an_unknown_tail_only_until_the_restart(ledger):
    send(ledger, [start(), hit()])
    send(ledger, [start(T0 + HOUR_MS), EngineStop(APRIL.end)], boot=OTHER)
    [tail] = covered(ledger, MARCH).holes
    assert (tail.kind, tail.boot, tail.since, tail.until) == ("unknown_tail", BOOT, T0, T0 + HOUR_MS)
    assert covered(ledger, APRIL).complete


@pytest.mark.parametrize(("at", "skew_ms"), [(APRIL.start + 1000, HOUR_MS), (APRIL.start - 1000, -HOUR_MS)])
def test_a_wrong_clock_makes_both_months_at_a_boundary_incomplete(ledger, at, skew_ms):
    through_a_broker(ledger, [start(at), hit(at=at), EngineStop(at)], skew_ms)
    assert kinds(ledger, MARCH) == kinds(ledger, APRIL) == ["skew"]
    assert covered(ledger, MARCH).money_verdict == "Some cost may be in the wrong period."
    assert covered(ledger, Period(MARCH.start, APRIL.end)).complete
    with LedgerReader(ledger, EVERYONE) as reader:
        [note] = engines(reader).notes
    assert f"3,600 s {'ahead' if skew_ms > 0 else 'behind'}" in note


def test_an_engine_with_a_slow_clock_that_the_broker_measured_is_running(ledger):
    through_a_broker(ledger, [start(now_ms() - HOUR_MS, heartbeat_ms=60_000)], -HOUR_MS)
    assert [each.state for each in covered(ledger).replicas] == ["running"]


def test_a_dead_letter_leaves_the_past_incomplete_until_it_is_read(ledger, tmp_path):
    send(ledger, [start(), EngineStop(T0)])
    elsewhere = Home(tmp_path / "elsewhere")
    deliver(ledger, [record(elsewhere, [start(), hit(), EngineStop(T0)], boot=OTHER, replica=1)])
    assert kinds(ledger, MARCH) == ["set_aside"]
    assert "batch key" in covered(ledger).holes[0].explanation
    ledger.home.key_file("batch").write_bytes(elsewhere.key_file("batch").read_bytes())
    assert retry_dead_letters(ledger, SYSTEM) == 1
    assert covered(ledger, MARCH).complete


def test_a_conflict_stays_a_gap_through_a_retry_and_a_rebuild(ledger):
    send(ledger, [start(), hit(), EngineStop(T0)])
    send(ledger, [start(), hit(prompt=7), EngineStop(T0)], first=0)
    before = covered(ledger, MARCH)
    assert before.events_in("conflict") == 3
    assert retry_dead_letters(ledger, SYSTEM) == 0
    with ledger.database.writing() as connection:
        rebuild_state(connection)
    assert covered(ledger, MARCH).holes == before.holes
