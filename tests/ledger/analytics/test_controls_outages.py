"""Requests that were decided during an outage show in coverage, lineage and `doctor`."""

from cacheledger.clock import now_ms
from cacheledger.core.times import Period
from cacheledger_app.doctor.runner import run_checks
from ledger.access import Viewer
from ledger.analytics.coverage import coverage
from ledger.analytics.reader import Filters, LedgerReader
from tests.support import events
from tests.support.command import answer, run
from tests.support.enforcing import ANA, BEN, PUBLIC, USER_TURN, ModelledEngine


def test_both_states_are_counted_and_explained(ledger, home):
    engine = ModelledEngine()
    start = engine.now = now_ms() - 60_000
    engine.ask(ANA, PUBLIC, USER_TURN)
    engine.now += 1000
    engine.controls.unconfirmed_since = start - 100_000
    assert [engine.ask(ANA, PUBLIC, USER_TURN) for _ in range(2)] == [300, 300]
    engine.controls = None
    assert engine.ask(BEN, PUBLIC, USER_TURN) == 0
    ledger.apply_policy(events.POLICY, "policy.toml", "officer")
    events.send(ledger, [events.start(start), *engine.events])

    found = answer(home, "report", "summary")["coverage"]
    assert [(each["status"], each["requests"]) for each in found["controls_outages"]] == [
        ("grace", 2),
        ("stale", 1),
    ]
    grace, stale = found["caveats"]
    assert "dubai decided 2 requests under the last known controls" in grace
    assert "dubai decided 1 request with caching off" in stale
    assert {grace, stale} <= {each.found for each in run_checks(home)}
    explained = [" ".join(run(home, "lineage", f"r0000{number}").stdout.split()) for number in (0, 1)]
    assert ["had not confirmed since" in each for each in explained] == [False, True]

    with LedgerReader(ledger, Viewer(frozenset({"beta"}))) as reader:
        assert coverage(reader).caveats == [stale]
        assert coverage(reader, Filters(Period(start, start + 1000))).caveats == []
