from decimal import Decimal

import pytest

from cacheledger.core.errors import BadInput
from cacheledger.core.events import CacheContract, EngineStop, HitSegment, PrivateFields
from cacheledger.core.money.owners import CostCentreAssignment, OwnersLoaded
from cacheledger.core.times import HOUR_MS
from ledger.access import EVERYONE, Viewer
from ledger.analytics.reader import NO_FILTERS, LedgerReader
from ledger.reports.finance.cost_ledger import cost_ledger
from ledger.reports.finance.spend import spend_report
from ledger.reports.finance.value import caching_value
from ledger.reports.model import Page
from tests.support.events import T0, exposure, hit, labels, send, start, store
from tests.support.money import load_rates, rate

MILLION = 10**6


def rows(ledger, report, table, *keys, more=(), entities=None):
    with LedgerReader(ledger, Viewer(entities)) as reader:
        return [
            tuple(row[key] for key in keys) for row in report(reader, NO_FILTERS, *more).table(table).rows
        ]


def test_no_owner_unpriced_tokens_and_each_currency_have_their_own_lines(ledger):
    load_rates(ledger, rate(input=2, cache_read=1), rate("e", "EUR", input=3))
    hits = [hit("a", prompt=2 * MILLION, cached=MILLION), hit("b", prompt=MILLION, model="e")]
    send(ledger, [start(), *hits, hit("c", None, model="unknown")])
    keys = ("name", "cost", "currency", "estimated_cost_avoided", "unpriced_tokens", "requests")
    assert rows(ledger, spend_report, "spend", *keys) == [
        ("No owner", None, None, None, 100, 1),
        ("alpha", 3, "EUR", None, 0, 2),
        ("alpha", 3, "USD", 1, None, None),
    ]
    assert rows(ledger, spend_report, "spend", "name", entities=frozenset({"beta"})) == []
    with LedgerReader(ledger, EVERYONE) as reader:
        assert spend_report(reader).value("cost") is None
        with pytest.raises(BadInput, match="'colour'"):
            spend_report(reader, by=["colour"])


def test_by_cost_centre_traffic_with_no_owner_is_not_mixed_with_traffic_that_has_no_centre(ledger):
    load_rates(ledger, rate(input=1))
    owners = tuple(CostCentreAssignment(entity=entity, cost_centre="4000") for entity in ("alpha", "gamma"))
    ledger.record(OwnersLoaded(owners, "owners"), "ana")
    sizes = {"alpha": 8, "gamma": 4, "beta": 2, None: 1}
    send(ledger, [start(), *(hit(f"r{n}", who, n * MILLION, tool_calls=n) for who, n in sizes.items())])
    found = rows(ledger, spend_report, "spend", "name", "cost", "tool_calls", more=[["cost centre"]])
    assert found == [("4000", 12, 12), ("No cost centre", 2, 2), ("No owner", 1, 1)]


@pytest.mark.parametrize(("cold", "lengths", "expected"), [(20, 20, 500), (19, 19, None), (30, 1, None)])
def test_wait_avoided_needs_enough_cold_requests_of_its_own_route(ledger, cold, lengths, expected):
    sizes = [1000 * (1 + n % lengths) for n in range(cold)]
    slow = [hit(f"c{n}", prompt=size, first_token_us=30_000 + 100 * size) for n, size in enumerate(sizes)]
    slow[-1] = hit("queued", prompt=sizes[-1], first_token_us=10**9)
    send(ledger, [start(route="a"), *slow, hit("warm", prompt=5000, cached=5000)])
    send(ledger, [start(route="b"), hit("other", prompt=5000, cached=5000)], boot="b" * 16, engine="difc")
    found = rows(ledger, spend_report, "spend", "route", "estimated_latency_avoided_ms", more=[["route"]])
    assert found == [("a", expected), ("b", None)]


def test_a_retry_repeats_a_prompt_or_a_turn_and_a_tool_result_is_not_a_retry(ledger):
    def call(name, second, mark, turn=None, person="p", **more):
        private = PrivateFields(conversation=turn and "c", turn=turn, fingerprints=(mark,))
        return hit(name, at=T0 + second * 1000, person=person, private=private, **more)

    calls = [
        *(call("repeated", 0, "x"), call("repeat", 1, "x"), call("another's", 2, "x", person="q")),
        *(call("late", 700, "x"), call("tool", 3, "y", "1", tool_calls=2), call("reworded", 4, "z", "1")),
        *(call("rewording", 5, "w", "1"), call("next turn", 6, "v", "2")),
    ]
    send(ledger, [start(), *calls])
    retried = {name for name, count in rows(ledger, cost_ledger, "requests", "request", "retries") if count}
    assert retried == {"repeated", "reworded"}
    assert rows(ledger, spend_report, "spend", "tool_calls", "retries") == [(2, 2)]


def test_a_requests_segments_add_up_to_its_cost_and_one_may_be_empty(ledger):
    load_rates(ledger, rate(input=10, cache_read=1, output=100))
    parts = (
        HitSegment(labels("system"), 60, 60),
        HitSegment(labels("template"), 0),
        HitSegment(labels(), 40, 10),
    )
    send(ledger, [start(), hit("old", at=T0 - 1), hit(cached=70, output_tokens=2, segments=parts)])
    page = [Page(1, 1)]
    assert rows(ledger, cost_ledger, "requests", "request", "cost", more=page) == [("r1", Decimal("0.00057"))]
    found = rows(ledger, cost_ledger, "segments", "type", "reused_tokens", "cost", more=page)
    assert [(kind, reused, (cost or 0) * MILLION) for kind, reused, cost in found] == [
        ("system", 60, 60),
        ("template", 0, 0),
        ("user", 10, 310),
        ("output", 0, 200),
    ]
    assert rows(ledger, cost_ledger, "requests", "request", more=[Page(9, 1)]) == []


def test_net_benefit_is_reads_saved_less_the_write_premium_and_storage(ledger):
    load_rates(ledger, rate(input=1, cache_write="1.25", cache_read="0.10", storage="0.05"))
    engine = start(route="chat", contract=CacheContract("m", kv_bytes_per_token=1000))
    writes = [store(tokens=4 * MILLION, writer_entity="alpha"), hit(prompt=4 * MILLION)]
    reads = [
        event
        for name, tokens in (("r2", MILLION), ("r3", 3 * MILLION))
        for event in (exposure(name, tokens=tokens), hit(name, prompt=tokens, cached=tokens))
    ]
    send(ledger, [engine, *writes, *reads, EngineStop(T0 + HOUR_MS)])
    keys = ("route", "estimated_net_benefit", "never_read_tokens", "uses", "break_even_uses")
    assert rows(ledger, caching_value, "routes", *keys) == [("chat", Decimal("2.40"), MILLION, 2, 1.278)]
    assert rows(ledger, caching_value, "totals", "never_read_share", entities=frozenset({"beta"})) == [
        (None,)
    ]
