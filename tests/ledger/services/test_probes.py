import pytest

from cacheledger.core.errors import BadInput, Forbidden, NotFound
from cacheledger.core.probes import ProbeCheck, ProbeRecorded
from ledger.access import EVERYONE, Principal, Viewer
from ledger.ledger import Ledger
from ledger.services.probes import ProbeObservations, record_probe
from tests.support.clock import FakeClock
from tests.support.events import POLICY, T0

ENGINEER = Principal("ana", {"engineering": EVERYONE})


@pytest.fixture
def ledger(home):
    with Ledger(home, FakeClock(T0)) as opened:
        opened.apply_policy(POLICY, "policy", "ana")
        yield opened


def test_a_result_is_recorded_with_its_author_and_the_time_that_it_started(ledger):
    def run():
        ledger.clock.advance(5)
        checks = (ProbeCheck("first", "passed", "A hit."), ProbeCheck("second", "not_checked", "Stopped."))
        return ProbeObservations("http://engine", "m", checks, (), 3, 40, "id-1")

    index = record_probe(ledger, ENGINEER, "isolation", "dubai", ["alpha", "beta"], run)
    [(entry, at, author, action)] = ledger.admin_actions(ProbeRecorded)
    assert (entry, at, author) == (index, T0 + 5000, "ana")
    assert (action.started, action.result, action.route) == (T0, "not_checked", "dubai")


@pytest.mark.parametrize(
    ("principal", "route", "tenants", "error", "cause"),
    [
        (Principal("ana", {"finance": EVERYONE}), "dubai", ["alpha"], Forbidden, "engineering"),
        (
            Principal("ana", {"engineering": Viewer(frozenset({"alpha"}))}),
            "dubai",
            ["alpha"],
            Forbidden,
            "every",
        ),
        (Principal(" ", ENGINEER.rights), "dubai", ["alpha"], BadInput, "author"),
        (ENGINEER, "duabi", ["alpha"], NotFound, "it knows: dubai"),
        (ENGINEER, "dubai", ["delta"], NotFound, "no test tenant 'delta'"),
        (ENGINEER, "dubai", ["alpha", "alpha"], BadInput, "must differ"),
    ],
)
def test_a_refused_probe_is_neither_run_nor_recorded(ledger, principal, route, tenants, error, cause):
    with pytest.raises(error, match=cause):
        record_probe(ledger, principal, "isolation", route, tenants, lambda: pytest.fail("the probe ran"))
    assert not ledger.admin_actions(ProbeRecorded)
