from cacheledger.core.events import CacheContract, Miss
from ledger.access import EVERYONE, Viewer
from ledger.analytics.reader import LedgerReader
from ledger.reports.engineering.misses import misses
from ledger.reports.engineering.noisy_neighbours import noisy_neighbours
from tests.support.events import T0, eviction, hit, labels, send, start, store

BETAS = labels(owner="beta")


def crowded(ledger, **told):
    """Beta takes the room of 100 of Alpha's tokens, and Alpha computes 60 of them again."""
    again = (Miss(segment=0, tokens=60, cause="evicted", at=T0 + 1000),)
    events = [
        start(contract=CacheContract("m", capacity_tokens=400)),
        store("r1", writer_entity="alpha"),
        eviction("r1", **told),
        store("r2", 300, T0 + 1100, BETAS, writer_entity="beta"),
        store("r3", 60, T0 + 2000, writer_entity="alpha"),
        hit("r3", prompt=60, at=T0 + 2000, misses=again),
        eviction("r3", 20, T0 + 3000, cause="flush"),
    ]
    send(ledger, events)


def pairs(report):
    keys = ("displaced_by", "entity", "evicted_tokens", "recomputed_tokens", "inferred")
    return [tuple(row[key] for key in keys) for row in report.table("evictions").rows]


def test_recomputed_tokens_go_to_the_entity_that_needed_the_room(ledger):
    crowded(ledger, displaced_by="gamma")
    with LedgerReader(ledger, EVERYONE) as reader:
        report = noisy_neighbours(reader)
    assert pairs(report) == [("gamma", "alpha", 100, 60, False)]
    assert report.value("recomputed_for_others") == 60
    shares = [(row["owner"], row["share"]) for row in report.table("occupancy").rows]
    assert shares == [("beta", 0.75), ("alpha", 0.1)]


def test_where_the_engine_does_not_say_the_next_writer_is_inferred_and_each_viewer_sees_its_own(ledger):
    crowded(ledger)
    for entity, expected in {"alpha": [("beta", "alpha", 100, 60, True)], "beta": []}.items():
        with LedgerReader(ledger, Viewer(frozenset({entity}))) as reader:
            report = noisy_neighbours(reader)
        assert pairs(report) == expected
        assert [row["owner"] for row in report.table("occupancy").rows] == [entity]


def test_the_demos_recomputed_tokens_are_its_misses_by_eviction(demo_ledger):
    with LedgerReader(demo_ledger, EVERYONE) as reader:
        report = noisy_neighbours(reader)
        causes = {row["cause"]: row["tokens"] for row in misses(reader).table("causes").rows}
    assert report.value("recomputed_tokens") == causes["evicted"]
    assert 0 < report.value("recomputed_for_others") < causes["evicted"]
    # The demo loses some of Riyadh's events, evictions among them.
    assert all(0 < row["share"] <= 1 for row in report.table("occupancy").rows if row["engine"] != "riyadh")
    assert "occupancy may be wrong" in report.notes[-1]
    assert report.table("occupancy").rows, "the demo's engines have stopped, so it is as of the last request"
