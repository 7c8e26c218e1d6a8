import pytest

from cacheledger.core.errors import BadInput
from ledger.access import EVERYONE, Viewer
from ledger.analytics.reader import LedgerReader
from ledger.reports.engineering.drilldown import missed_requests, pressure_evictions
from ledger.reports.engineering.misses import misses
from ledger.reports.engineering.noisy_neighbours import noisy_neighbours
from ledger.reports.model import MAX_PAGE_ROWS, Page

WHOLE = Page(1, MAX_PAGE_ROWS)
VIEWERS = [EVERYONE, Viewer(frozenset({"falkenried"}))]


@pytest.mark.parametrize("viewer", VIEWERS)
def test_the_requests_behind_a_cause_add_up_to_it(demo_ledger, viewer):
    with LedgerReader(demo_ledger, viewer) as reader:
        causes = misses(reader).table("causes").rows
        assert len(causes) > 2
        for cause in causes[:3]:
            listed = missed_requests(reader, cause["cause"], page=WHOLE).table("requests")
            assert listed.total_rows == len(listed.rows) == cause["requests"]
            assert sum(row["tokens"] for row in listed.rows) == cause["tokens"]
        past_the_end = missed_requests(reader, cause["cause"], page=Page(10**6)).table("requests")
        assert (past_the_end.rows, past_the_end.total_rows) == ([], cause["requests"])
        with pytest.raises(BadInput, match="'bad luck' is not a cause"):
            missed_requests(reader, "bad luck")


@pytest.mark.parametrize("viewer", VIEWERS)
def test_the_evictions_behind_a_neighbours_figure_add_up_to_it(demo_ledger, viewer):
    with LedgerReader(demo_ledger, viewer) as reader:
        report = noisy_neighbours(reader)
        every = pressure_evictions(reader, page=WHOLE).table("evicted").rows
        own = pressure_evictions(reader, page=WHOLE, owner="falkenried", engine="frankfurt")
    assert sum(row["tokens"] for row in every) == report.value("evicted_tokens")
    pairs = report.table("evictions").rows
    lost = sum(
        r["evicted_tokens"] for r in pairs if (r["entity"], r["engine"]) == ("falkenried", "frankfurt")
    )
    assert sum(row["tokens"] for row in own.table("evicted").rows) == lost > 0
