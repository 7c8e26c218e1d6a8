import pytest

from cacheledger.core.events import Hit, Miss
from cacheledger.core.times import Period
from ledger.access import EVERYONE, Viewer
from ledger.analytics.reader import Filters, LedgerReader
from ledger.reports.engineering import miss_causes
from ledger.reports.engineering.misses import misses, request_misses_table
from ledger.reports.summary import traffic_totals
from tests.support.enforcing import ALI, ANA, BEN, PUBLIC, ModelledEngine, part
from tests.support.events import T0, eviction, hit, send, start

SAID = part("user", range(200, 300), scope="user")


def serve(ledger, number, replica, *contexts, release="1", enforcing=True, **asked):
    """Starts a boot and sends it one prompt per context. Returns the requests' handles."""
    engine = ModelledEngine(enforcing=enforcing)
    engine._numbers = iter(range(number * 100, number * 100 + 100))
    engine.now = began = T0 + number * 60_000
    for context in contexts:
        engine.now += 1
        engine.ask(context, PUBLIC, SAID, **asked)
    events = [start(began, mode="enforce" if enforcing else "observe", release=release), *engine.events]
    send(ledger, events, boot=f"{number:016x}", replica=replica)
    return [each.request for each in engine.events.of(Hit)]


def miss_rows(reader, request):
    return [
        (row["cause"], row["detail"], row["tokens"]) for row in request_misses_table(reader, request).rows
    ]


def test_the_ledger_knows_other_replicas_and_earlier_boots_within_a_scope(ledger):
    [first] = serve(ledger, 1, 0, ANA)
    [elsewhere] = serve(ledger, 2, 1, ANA)
    [colleague] = serve(ledger, 3, 2, ALI)
    [restarted] = serve(ledger, 4, 0, ANA, release="2")
    with LedgerReader(ledger, EVERYONE) as reader:
        assert miss_rows(reader, first) == [("first_seen", None, 200), ("first_seen", None, 100)]
        assert miss_rows(reader, elsewhere) == [("other_replica", None, 200), ("other_replica", None, 100)]
        assert miss_rows(reader, colleague) == [("other_replica", None, 200), ("first_seen", None, 100)]
        assert miss_rows(reader, restarted) == [("flushed", "restart", 200), ("flushed", "restart", 100)]
        report = misses(reader)
    totals = {row["cause"]: row["tokens"] for row in report.table("causes").rows}
    assert totals == {"other_replica": 500, "first_seen": 400, "flushed": 300}
    assert [(row["kind"], row["what"]) for row in report.table("marks").rows] == [
        ("release", "dubai, replica 0, 2")
    ]


def test_only_a_viewer_of_both_entities_learns_that_they_sent_the_same_text(ledger):
    _, guess = serve(ledger, 1, 0, ANA, BEN)
    with LedgerReader(ledger, EVERYONE) as reader:
        assert miss_rows(reader, guess) == [("out_of_scope", None, 100)]
    with LedgerReader(ledger, Viewer(frozenset({"beta"}))) as reader:
        assert miss_rows(reader, guess) == [("first_seen", None, 100)]
        assert [(row["cause"], row["tokens"]) for row in misses(reader).table("causes").rows] == [
            ("first_seen", 100)
        ]


def test_causes_that_are_missing_or_do_not_add_up_are_unknown_and_a_flush_is_marked(ledger):
    wrong = hit("r2", cached=40, misses=(Miss(0, 7, "evicted"),))
    send(ledger, [start(), hit(cached=10), wrong, hit("r3", cached=100), eviction(cause="flush")])
    with LedgerReader(ledger, EVERYONE) as reader:
        report = misses(reader)
    assert [(row["cause"], row["tokens"]) for row in report.table("causes").rows] == [("unknown", 150)]
    assert [row["kind"] for row in report.table("marks").rows] == ["flush"]


def test_an_empty_ledger_has_no_hit_rate(ledger):
    with LedgerReader(ledger, EVERYONE) as reader:
        assert misses(reader).value("hit_rate") is None


def test_the_demos_causes_and_timeline_sum_to_its_uncached_tokens(demo_ledger):
    with LedgerReader(demo_ledger, EVERYONE) as reader:
        report, totals = misses(reader), traffic_totals(reader)
    uncached = totals.value("prompt_tokens") - totals.value("cached_tokens")
    assert sum(row["tokens"] for row in report.table("causes").rows) == uncached
    assert sum(row["uncached_tokens"] for row in report.table("timeline").rows) == uncached
    assert {"release", "policy"} <= {row["kind"] for row in report.table("marks").rows}


def test_a_changed_prefix_names_the_segment_in_words(demo_ledger):
    with LedgerReader(demo_ledger, EVERYONE) as reader:
        worst = misses(reader).table("details").rows[0]
    assert worst["why"].endswith("prefix. The first change is in segment 2 (system).")


@pytest.mark.parametrize("enforcing", [False, True])
def test_another_replica_or_boot_counts_only_under_the_same_salt(ledger, enforcing):
    asked = [(0, "a"), (1, "a"), (2, "b"), (3, None), (0, "c"), (0, "a")]
    handles = [
        serve(ledger, number, replica, ANA, salt=salt, enforcing=enforcing)[0]
        for number, (replica, salt) in enumerate(asked)
    ]
    with LedgerReader(ledger, EVERYONE) as reader:
        causes = [miss_rows(reader, handle)[-1][0] for handle in handles]
    assert causes == ["first_seen", "other_replica", "first_seen", "first_seen", "first_seen", "flushed"]


def test_the_search_for_earlier_prompts_is_limited_and_the_report_says_so(ledger, monkeypatch):
    serve(ledger, 1, 0, ANA)
    [near] = serve(ledger, 2, 1, ANA)
    serve(ledger, 3, 2, BEN)
    [far] = serve(ledger, 4, 3, ANA)
    for bound in ("LOOKBACK_REQUESTS", "MAX_COMPARED_REQUESTS"):
        monkeypatch.setattr(miss_causes, bound, 2)
    with LedgerReader(ledger, EVERYONE) as reader:
        assert [miss_rows(reader, each)[-1][0] for each in (near, far)] == ["other_replica", "first_seen"]
        whole, early = misses(reader), misses(reader, Filters(Period(0, T0 + 150_000)))
    assert [("Only the newest" in each.notes[-1]) for each in (whole, early)] == [True, False]
    assert [
        {row["cause"]: row["tokens"] for row in each.table("causes").rows} for each in (whole, early)
    ] == [
        {"first_seen": 1000, "other_replica": 200},
        {"first_seen": 300, "other_replica": 300},
    ]


def test_a_request_counts_once_under_each_of_its_causes(ledger):
    twice = (Miss(0, 30, "flushed", "flush"), Miss(0, 30, "flushed", "purge"), Miss(0, 40, "evicted"))
    send(ledger, [start(), *(hit(f"r{number}", misses=twice) for number in range(200))])
    with LedgerReader(ledger, EVERYONE) as reader:
        report = misses(reader)
    assert [(row["cause"], row["requests"]) for row in report.table("causes").rows] == [
        ("flushed", 200),
        ("evicted", 200),
    ]
    assert [row["requests"] for row in report.table("details").rows] == [200, 200]
