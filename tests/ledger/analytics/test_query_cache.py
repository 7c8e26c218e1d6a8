import pytest

from cacheledger.core.errors import Unavailable
from ledger.access import EVERYONE, Viewer
from ledger.analytics.query_cache import CachingReader
from ledger.analytics.reader import Filters, LedgerReader
from tests.support.events import hit, send, start

COUNT = "SELECT count(*) AS requests FROM hits WHERE {}"


def requests(ledger, viewer=EVERYONE, *entities):
    filters = Filters(entities=entities)
    with CachingReader(ledger, viewer) as reader:
        return reader.row(COUNT.format(filters.where("entity")), filters).pop("requests")


def down(*_, **__):
    raise Unavailable("down")


@pytest.fixture(autouse=True)
def traffic(ledger):
    send(ledger, [start(), hit("r1"), hit("r2"), hit("r3", "beta")])


def test_a_query_runs_once_until_an_event_arrives(ledger, monkeypatch):
    assert requests(ledger) == 3
    with monkeypatch.context() as patched:
        patched.setattr(LedgerReader, "rows", down)
        assert requests(ledger) == 3
    send(ledger, [hit("r4")])
    assert requests(ledger) == 4


def test_a_cached_result_is_not_shared_with_another_viewer_or_filter(ledger):
    alpha, beta, nobody = (Viewer(frozenset(each)) for each in (["alpha"], ["beta"], []))
    assert [requests(ledger, viewer) for viewer in (EVERYONE, alpha, beta, nobody)] == [3, 2, 1, 0]
    assert [requests(ledger, EVERYONE, entity) for entity in ("alpha", "beta")] == [2, 1]


def test_a_failure_is_not_cached(ledger, monkeypatch):
    with monkeypatch.context() as patched, pytest.raises(Unavailable):
        patched.setattr(LedgerReader, "rows", down)
        requests(ledger)
    assert requests(ledger) == 3
