from cacheledger.core.events import HitSegment, Miss
from ledger.access import EVERYONE
from ledger.analytics.reader import LedgerReader
from ledger.reports.engineering.lineage import lineage
from ledger.reports.engineering.token_split import segment_token_split
from tests.support.events import hit, labels, send, start


def test_what_an_engine_kept_from_the_cache_is_blocked_and_not_merely_computed(demo_ledger):
    with LedgerReader(demo_ledger, EVERYONE) as reader:
        assert segment_token_split(lineage(reader, "pasted-key-2")) == {
            0: {"reused": 12},
            1: {"reused": 1400},
            2: {"blocked": 90},
        }


def test_a_segment_is_split_by_its_misses_and_a_cache_that_is_not_reported_is_not_called_a_miss(ledger):
    why = (Miss(0, 30, "out_of_scope"), Miss(0, 50, "evicted"))
    unreported = hit("r2", cached=None, segments=(HitSegment(labels(), 100, 0),))
    send(ledger, [start(), hit("r1", cached=20, misses=why), unreported])
    with LedgerReader(ledger, EVERYONE) as reader:
        assert segment_token_split(lineage(reader, "r1")) == {
            0: {"reused": 20, "blocked": 30, "computed": 50}
        }
        assert segment_token_split(lineage(reader, "r2")) == {0: {"unknown": 100}}
