import gc
import random
from array import array

import pytest

from cacheledger.core.events import Eviction, Exposure, Reuse, Store
from cacheledger.core.policy.model import Policy
from cacheledger.engine.tracker.cache_model import CacheModel
from cacheledger.engine.tracker.request import TrackedRequest
from ingest.importers.traces.simulation import decide_for_trace
from tests.support.tracking import KEYS, key, recording_tracker, request


def serve(cache, handle, tokens, output=(), **labels):
    return cache.serve(request(handle, len(tokens), **labels), key(tokens), 1, array("q", output))


@pytest.mark.parametrize(("page_size", "expected"), [(1, [0, 501, 200, 501]), (16, [0, 496, 192, 496])])
def test_forked_keys_share_the_public_prefix_and_no_more_as_on_the_real_server(page_size, expected):
    tracker, events = recording_tracker(page_size)
    cache, cached = CacheModel(tracker), []
    for number, entity in enumerate("aabb"):
        each = request(f"r{number}", 302, public=200, entity=entity)
        cached.append(cache.serve(each, key(range(502)), 1, ruling=decide_for_trace(each, Policy(), KEYS, 1)))
    assert cached == expected
    assert all(each.consumer == each.writer_entity for each in events.of(Exposure))


def test_a_request_that_lacks_an_id_that_its_scope_needs_shares_with_nobody():
    cache = CacheModel(recording_tracker()[0])
    anonymous = [request(handle, 8, user=None) for handle in "rs"]
    cached = [
        cache.serve(each, key(range(8)), 1, ruling=decide_for_trace(each, Policy(), KEYS, 1))
        for each in anonymous
    ]
    assert (cached, cache.resident_tokens) == ([0, 0], 0)


def test_the_next_turn_reuses_all_of_the_output_but_its_last_token():
    cache = CacheModel(recording_tracker()[0])
    serve(cache, "r", range(10), output=range(10, 15))
    assert serve(cache, "s", range(20)) == 14


def test_the_least_recently_used_leaf_goes_whole_and_before_its_parent():
    tracker, events = recording_tracker()
    cache = CacheModel(tracker, 30, last_token_rule=False)
    serve(cache, "first", [0] * 10 + [1] * 10)
    serve(cache, "second", [0] * 10 + [2] * 10)
    serve(cache, "again", [0] * 10 + [1] * 10)
    serve(cache, "other", [3], entity="b")
    assert [(each.writer, each.tokens, each.displaced_by) for each in events.of(Eviction)] == [
        ("second", 10, "b")
    ]


def test_a_prompt_larger_than_the_cache_stores_what_fits():
    cache = CacheModel(recording_tracker()[0], 10)
    assert [serve(cache, handle, range(25)) for handle in "rs"] == [0, 10]


@pytest.mark.parametrize("page_size", [1, 4])
def test_memory_follows_the_cache_and_every_hit_has_a_writer(page_size):
    rng = random.Random(page_size)
    tracker, events = recording_tracker(page_size)
    cache, cached = CacheModel(tracker, 200), 0
    for number in range(1500):
        tokens = [token for _ in range(rng.randint(1, 6)) for token in [rng.randrange(3)] * 7]
        cached += serve(cache, f"bounded-{number}", tokens, rng.choices(range(3), k=6))
        assert tracker.elements_held() == cache.resident_tokens <= 200
    assert events.tokens(Store) - events.tokens(Eviction) == cache.resident_tokens
    assert events.tokens(Reuse, Exposure) == cached > 0
    assert all(each.writer for each in events.of(Exposure))
    gc.collect()
    assert (
        sum(type(each) is TrackedRequest and each.handle.startswith("bounded") for each in gc.get_objects())
        <= 200
    )
    cache.flush(2)
    assert events.tokens(Store) == events.tokens(Eviction)
