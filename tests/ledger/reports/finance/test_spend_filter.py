from decimal import Decimal

import pytest

from cacheledger.core.errors import BadInput
from cacheledger.core.money.owners import CostCentreAssignment, OwnersLoaded
from ledger.access import EVERYONE, Viewer
from ledger.analytics.costing.cost import SPEND_LEVELS
from ledger.analytics.reader import LedgerReader
from ledger.reports.finance.cost_ledger import cost_ledger
from ledger.reports.finance.spend import spend_report
from ledger.reports.model import Page
from tests.support.events import T0, hit, send, start
from tests.support.money import load_rates, rate

MILLION = 10**6


@pytest.mark.parametrize("level", SPEND_LEVELS)
def test_a_line_of_spend_leads_to_the_same_cost_and_to_its_requests(demo_ledger, level):
    with LedgerReader(demo_ledger, EVERYONE) as reader:
        lines = spend_report(reader, by=[level]).table("spend").rows
        line = lines[len(lines) // 2]
        within = {name: line[name] for name in SPEND_LEVELS if name in line}
        assert spend_report(reader, by=["model"], within=within).value("cost") == line["cost"]
        listed = cost_ledger(reader, page=Page(1, 3), within=within)
    if level in ("segment_type", "scope"):
        key = level.removeprefix("segment_")
        having = {row["request"] for row in listed.table("segments").rows if row[key] == line[level]}
        assert having == {row["request"] for row in listed.table("requests").rows} != set()
    else:
        assert listed.table("requests").total_rows == line["requests"]


def test_a_request_is_listed_under_the_cost_centre_of_its_time_and_within_the_viewers_limit(ledger):
    load_rates(ledger, rate(input=1))
    moved = CostCentreAssignment(entity="alpha", cost_centre="New", effective=T0 + 5)
    ledger.record(
        OwnersLoaded((CostCentreAssignment(entity="alpha", cost_centre="Old"), moved), "owners"), "ana"
    )
    hits = [hit("a", prompt=MILLION), hit("b", prompt=2 * MILLION, at=T0 + 5), hit("c", None, 4 * MILLION)]
    send(ledger, [start(), *hits])

    def found(within, entities=None):
        with LedgerReader(ledger, Viewer(entities)) as reader:
            listed = cost_ledger(reader, within=within).table("requests").rows
            return [row["cost"] for row in listed], spend_report(reader, within=within).value("cost")

    for centre, cost in {"old": 1, "NEW": 2, None: 4}.items():
        assert found({"cost_centre": centre}) == ([Decimal(cost)], cost)
    assert found({"entity": None, "model": "M"}) == ([4], 4)
    assert found({"entity": "alpha"}, frozenset({"beta"}))[0] == []
    with pytest.raises(BadInput, match="cannot be narrowed by 'true OR entity'"):
        found({"true OR entity": "x"})
