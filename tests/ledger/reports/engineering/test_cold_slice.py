from decimal import Decimal

from msgspec.structs import replace

from cacheledger.core.events import DecisionEvent, SegmentRestriction
from cacheledger.core.probes import PROBE_AGENT
from ledger.access import EVERYONE, Viewer
from ledger.analytics.reader import LedgerReader
from ledger.reports.engineering.cold_slice import cold_slice
from tests.support.enforcing import ANA, PUBLIC, USER_TURN, ModelledEngine
from tests.support.events import POLICY, T0, hit, send, start
from tests.support.money import load_rates, rate


def cold_turns(share, seed=0, who=ANA):
    engine = ModelledEngine(f"[enforcement]\ncold_share = {share}\ncold_seed = {seed}")
    return {n for n in range(200) if not engine.twice(replace(who, turn=f"t{n}"), PUBLIC, USER_TURN)}


def test_the_seed_picks_the_same_share_of_turns_each_time_and_skips_probes():
    cold = cold_turns(0.25)
    assert 30 <= len(cold) <= 70
    assert cold == cold_turns(0.25) != cold_turns(0.25, seed=1)
    assert (len(cold_turns(0)), len(cold_turns(1))) == (0, 200)
    assert not cold_turns(1, who=replace(ANA, agent=PROBE_AGENT))


def test_a_warm_request_that_missed_stays_in_the_warm_arm(ledger):
    ledger.apply_policy(f"{POLICY}\n[enforcement]\ncold_share = 0.5\n", "policy", "ana")
    load_rates(ledger, rate(input=Decimal(10), cache_read=Decimal(1)))
    sliced = (SegmentRestriction(0, "cold_slice"),)
    events = [start(mode="enforce", route="chat")]
    for name, cached, wait_ms, why in (("c", 0, 90, sliced), ("w1", 100, 10, ()), ("w2", 0, 70, ())):
        events += [
            DecisionEvent(T0, name, "alpha", "uncached" if why else "cached", restrictions=why),
            hit(name, cached=cached, first_token_us=wait_ms * 1000, tool_calls=len(why)),
        ]
    send(ledger, events)
    with LedgerReader(ledger, EVERYONE) as reader:
        rows = cold_slice(reader).table("arms").rows
    keys = ("route", "arm", "requests", "hit_rate", "first_token_ms", "tool_call_share", "cost_per_1000")
    assert [tuple(row[key] for key in keys) for row in rows] == [
        ("chat", "cold", 1, 0, 90, 1, Decimal(1)),
        ("chat", "warm", 2, 0.5, 40, 0, Decimal("0.55")),
    ]
    with LedgerReader(ledger, Viewer(frozenset({"beta"}))) as reader:
        assert not cold_slice(reader).table("arms").rows
