"""A host whose clock is wrong brings nobody back, closes no month early, and ends no purge."""

import pytest

from cacheledger.core.errors import BadInput
from cacheledger.core.events import EngineStop, Heartbeat
from cacheledger.core.keys import pseudonym
from cacheledger.core.times import DAY_MS, HOUR_MS, parse_instant
from ledger.access import EVERYONE
from ledger.analytics.reader import LedgerReader
from ledger.services.closing.close import close_month
from ledger.services.closing.options import CloseOptions
from ledger.services.controls.acknowledgements import read_progress
from ledger.services.privacy.erasure import erase
from ledger.store import vault
from tests.support.clock import FakeClock
from tests.support.closing import price
from tests.support.controls import ANA, FakeReplica, add_control
from tests.support.events import POLICY, T0, hit, send, start

APRIL = parse_instant("2026-04-01")


@pytest.fixture
def clock(ledger):
    ledger.clock = FakeClock(T0)
    ledger.apply_policy(POLICY, "policy", "ana")
    price(ledger)
    return ledger.clock


def close_march(ledger, **more):
    return close_month(ledger, ANA, "2026-03", CloseOptions("UTC"), **more).month


def test_someone_erased_on_a_slow_clock_stays_erased(ledger, clock):
    anna = pseudonym(ledger.home.key("pseudonym"), "person", "alpha", "anna")
    send(ledger, [hit("r1", person=anna)])
    clock.set(T0 - 2 * HOUR_MS)
    erase(ledger, ANA, "alpha", "Asked.", person="anna", wait_s=0)
    clock.set(T0 + 1000)
    send(ledger, [hit("r2", person=anna, at=T0 - 1000)])
    with ledger.database.reading() as connection:
        assert vault.by_pseudonym(connection, [anna]) == []


def test_an_engine_run_with_a_fast_clock_does_not_date_erasures_for_good(ledger, clock):
    anna = pseudonym(ledger.home.key("pseudonym"), "person", "alpha", "anna")
    send(ledger, [start(T0 + 365 * DAY_MS)], boot="c" * 16)
    assert ledger.boot("c" * 16).skew_ms == 365 * DAY_MS
    clock.set(later := T0 + 2 * DAY_MS)
    send(ledger, [hit("r1", person=anna, at=later)])
    erase(ledger, ANA, "alpha", "Asked.", person="anna", wait_s=0)
    clock.set(later + DAY_MS)
    send(ledger, [hit("r2", person=anna, at=later + DAY_MS)])
    with ledger.database.reading() as connection:
        assert len(vault.by_pseudonym(connection, [anna])) == 1


def test_a_fast_clock_closes_no_month_that_the_engines_are_still_in(ledger, clock):
    replica = FakeReplica(ledger, heartbeat_ms=5000)
    clock.set(APRIL + HOUR_MS)
    replica.say(hit(), Heartbeat(APRIL - HOUR_MS))
    with pytest.raises(BadInput, match=r"no engine has been heard since 2026-03-31T23.* trust the clock"):
        close_march(ledger)
    replica.say(Heartbeat(APRIL + 1000))
    assert close_march(ledger) == "2026-03"


def test_engines_that_stopped_do_not_hold_a_close_up(ledger, clock):
    FakeReplica(ledger, heartbeat_ms=5000).say(hit(), EngineStop(T0))
    clock.set(APRIL)
    assert close_march(ledger) == "2026-03"


def test_a_clock_that_is_behind_the_ledger_closes_only_when_it_is_trusted(ledger, clock):
    clock.set(APRIL + 3 * HOUR_MS)
    send(ledger, [hit()])
    clock.set(APRIL + HOUR_MS)
    with pytest.raises(BadInput, match="the ledger received events at 2026-04-01T03"):
        close_march(ledger)
    assert close_march(ledger, trust_clock=True) == "2026-03"


def test_a_close_believes_the_database_servers_clock(each_ledger):
    each_ledger.clock = FakeClock(parse_instant("2200-02-01"))
    if each_ledger.database.embedded:
        assert close_month(each_ledger, ANA, "2200-01", CloseOptions("UTC"), first=True)
        return
    with pytest.raises(BadInput, match="but the database's says"):
        close_month(each_ledger, ANA, "2200-01", CloseOptions("UTC"), first=True)


def test_a_purge_on_a_slow_clock_does_not_take_a_running_engine_for_a_restarted_one(ledger, clock):
    FakeReplica(ledger, mode="observe")
    clock.set(T0 - 2 * HOUR_MS)
    purge = add_control(ledger, "purge", entity="alpha")
    with LedgerReader(ledger, EVERYONE) as reader:
        assert [each.state for each in read_progress(reader, purge)] == ["not_enforcing"]


def test_a_slow_consumer_does_not_take_a_restarted_engine_for_a_stopped_one(ledger, clock):
    send(ledger, [start(T0 - 1000), EngineStop(T0)], boot="a" * 16)
    clock.set(T0 - 40 * DAY_MS)
    send(ledger, [start(T0 + 1000), hit(at=T0 + 1000)], boot="b" * 16)
    purge = add_control(ledger, "purge", entity="alpha")
    with LedgerReader(ledger, EVERYONE) as reader:
        assert [each.state for each in read_progress(reader, purge)] == ["not_enforcing"]
