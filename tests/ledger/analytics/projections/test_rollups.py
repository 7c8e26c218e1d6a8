from random import Random

from cacheledger.core.times import DAY_MS, Period
from ledger.access import EVERYONE, Viewer
from ledger.analytics.projections import catch_up
from ledger.analytics.projections.manifest import pin_manifest
from ledger.analytics.projections.rollups import roll_up_sql
from ledger.analytics.reader import LedgerReader
from ledger.reports.engineering.lineage import lineage
from ledger.reports.model import Page
from tests.support.events import T0, eviction, exposure, hit, send, start, store


def in_parts(ledger, batches):
    for number, events in enumerate(batches):
        send(ledger, [start(), *events], boot=f"{number:016x}")
        catch_up(ledger)


def test_roll_ups_match_the_events_sums_for_any_period_after_merges(ledger):
    chance, batches, changes, reuses = Random(1), [], [], []
    for number in range(10):
        at, tokens = T0 + chance.randrange(4 * DAY_MS), chance.randint(2, 99)
        left = at + chance.randrange(DAY_MS)
        kept = store(f"k{number}", 1, at)
        gone = [store(f"w{number}", tokens, at), eviction(f"w{number}", tokens, left, written_at=at)]
        batches.append([kept, *gone, exposure(tokens=tokens, at=at)])
        changes += [(at, tokens + 1), (left, -tokens)]
        reuses.append((at, tokens))
    in_parts(ledger, batches)
    with pin_manifest(ledger.home.projections) as manifest:
        assert len(manifest.parts["reuse_days"]) < len(batches)
    midnight = T0 // DAY_MS * DAY_MS + DAY_MS
    edges = [0, midnight, midnight + DAY_MS, *(at + step for at, _ in reuses[:3] for step in (0, 1))]
    with LedgerReader(ledger, EVERYONE) as reader:
        for period in [Period(), *(Period(first, end) for first in edges for end in edges if first < end)]:
            for name, column, facts in (("holdings", "change", changes), ("reuse_days", "tokens", reuses)):
                found = reader.row(f"SELECT coalesce(sum({column}), 0) AS n FROM {roll_up_sql(name, period)}")
                assert found["n"] == sum(amount for at, amount in facts if at in period)


def test_later_reuses_page_in_order_across_hours_and_files(ledger):
    times = [T0 + step * 1_300_000 for step in range(11)]
    reuses = [exposure(f"c{number}", at=at) for number, at in enumerate(times)]
    in_parts(ledger, [[hit(), *reuses[:4]], reuses[8:], reuses[4:8]])
    with LedgerReader(ledger, EVERYONE) as reader:
        pages = [lineage(reader, "r1", Page(number, 3)).table("consumers") for number in range(1, 6)]
    assert [row["at_ms"] for page in pages for row in page.rows] == times[::-1]
    assert {page.total_rows for page in pages} == {11}


def test_a_reader_inherits_nothing_from_the_one_before_it(ledger):
    send(ledger, [start(), hit(), hit("r2", "beta")])
    for viewer, seen in ((Viewer(None), 2), (Viewer(frozenset({"beta"})), 1), (Viewer(None), 2)):
        with LedgerReader(ledger, viewer) as reader:
            assert len(reader.rows("FROM hits")) == seen
