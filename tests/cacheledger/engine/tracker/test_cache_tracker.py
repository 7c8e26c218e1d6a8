from array import array
from itertools import pairwise

import msgspec
import pytest

from cacheledger.core.events import Eviction, Exposure, Hit, Reuse, Store
from cacheledger.engine.tracker.request import CachedTokens, TrackedRequest
from tests.support.tracking import key, recording_tracker, request


def warmed(tokens, **labels):
    """Writer `w` has computed tokens 0, 1, 2 and so on, whose pages have the same numbers."""
    tracker, events = recording_tracker()
    tracker.store(
        request("w", tokens - labels.get("public", 0), **labels), key(range(tokens)), 0, range(tokens), 1
    )
    events.clear()
    return tracker, events


def test_a_retracted_request_is_one_request_with_its_first_count():
    tracker, events = warmed(40)
    retracted, prompt = request("r", 100), key(range(100))
    tracker.admit(retracted, prompt, CachedTokens(40), 2)
    tracker.store(retracted, prompt, 40, range(40, 100), 3)
    tracker.admit(retracted, prompt, CachedTokens(100), 4)
    tracker.finish(retracted, 5)
    assert [(hit.at, hit.prompt_tokens, hit.cached_tokens) for hit in events.of(Hit)] == [(2, 100, 40)]
    assert [(each.writer, each.tokens) for each in events.of(Reuse, Exposure)] == [("w", 40)]


def test_a_cold_prompt_prefilled_in_chunks_reuses_nothing():
    tracker, events = recording_tracker()
    cold, prompt = request("r", 40), key(range(40))
    for start in (0, 16, 32):
        tracker.admit(cold, prompt, CachedTokens(start), start)
        tracker.store(cold, prompt, start, range(start, min(start + 16, 40)), start)
    tracker.finish(cold, 50)
    assert events.of(Hit)[0].cached_tokens == 0
    assert (events.tokens(Reuse, Exposure), events.tokens(Store)) == (0, 40)


def test_a_segment_that_was_stored_in_chunks_is_reused_once_for_each_writer():
    tracker, events = recording_tracker()
    prompt = key(range(280))
    for name, chunks in (("first", (0, 128, 200)), ("second", (200, 256, 280))):
        writer = request(name, 280)
        for start, end in pairwise(chunks):
            tracker.store(writer, prompt, start, range(start, end), 1000 + start)
    tracker.admit(request("reader", 280), prompt, CachedTokens(279), 2000)
    reused = [(each.writer, each.tokens, each.written_at) for each in events.of(Reuse, Exposure)]
    assert reused == [("first", 200, 1000), ("second", 79, 1200)]


def test_a_hit_split_over_device_and_host_sums_to_the_total_once():
    tracker, events = warmed(64)
    tracker.copy(range(64), "host", 2)
    tracker.evict(range(24, 64), 3)
    reader = request("r", 80)
    for _chunk in range(2):
        tracker.admit(reader, key(range(80)), CachedTokens(24, 40), 4)
    tracker.finish(reader, 5)
    assert [
        (each.tier, each.start, each.tokens, each.writer, each.written_at) for each in events.of(Exposure)
    ] == [
        ("device", 0, 24, "w", 1),
        ("host", 24, 40, "w", 2),
    ]
    assert (events.of(Hit)[0].cached_tokens, events.of(Hit)[0].cached_host) == (64, 40)


def test_four_samples_are_one_request_and_each_stores_its_own_output():
    tracker, events = warmed(64)
    sampled = request("r", 100)
    tracker.admit(sampled, key(range(100)), CachedTokens(64), 2)
    tracker.store(sampled, key(range(100)), 64, range(64, 100), 2)
    for sample in range(4):
        tracker.admit(sampled, key(range(100)), CachedTokens(99), 3)
        tracker.store(sampled, key([*range(100), 500 + sample]), 100, [500 + sample], 3)
        tracker.finish(sampled, 4, samples=4)
    assert [(hit.cached_tokens, hit.samples) for hit in events.of(Hit)] == [(64, 4)]
    assert [(each.segment, each.labels.type) for each in events.of(Store)[1:]] == [(1, "output")] * 4


def test_a_count_that_the_engine_did_not_give_is_unknown_and_not_zero():
    tracker, events = warmed(8)
    silent, refused = request("r", 8), request("s", 8)
    tracker.admit(silent, key(range(8)), None, 2)
    tracker.finish(silent, 3)
    tracker.finish(refused, 4, aborted=True)
    assert [(hit.cached_tokens, hit.status) for hit in events] == [(None, "finished"), (None, "aborted")]


def test_cached_above_the_prompt_is_reported_as_given_and_the_excess_has_no_writer():
    tracker, events = warmed(20)
    reader = request("r", 10)
    tracker.admit(reader, key(range(20)), CachedTokens(15), 2)
    tracker.finish(reader, 3)
    assert [(each.writer, each.tokens) for each in events.of(Exposure)] == [("w", 10), (None, 5)]
    assert (events[-1].cached_tokens, events[-1].segments[0].cached) == (15, 10)


def test_a_hit_that_ends_inside_a_segment_names_the_writer_of_each_part():
    tracker, events = warmed(30, public=10)
    tracker.store(request("v", 40, entity="c"), key(range(40)), 30, range(30, 40), 2)
    tracker.admit(
        request("r", 15, 50, entity="b", public=10), key([*range(35), *[99] * 40]), CachedTokens(35), 3
    )
    assert [
        (
            type(each),
            each.segment,
            each.start,
            each.tokens,
            each.writer,
            each.writer_segment,
            each.labels.owner,
        )
        for each in events.of(Reuse, Exposure)
    ] == [
        (Reuse, 0, 0, 10, "w", 0, "a"),
        (Exposure, 1, 0, 15, "w", 1, "a"),
        (Exposure, 2, 0, 5, "w", 1, "a"),
        (Exposure, 2, 5, 5, "v", 0, "c"),
    ]


def test_a_lost_salt_is_reported_and_neither_salt_nor_token_leaves():
    tracker, events = recording_tracker()
    prompt = key([123456789] * 8)
    writer, reader = request("w", 8, salt="salt-one"), request("r", 8, user="user-2", salt="salt-two")
    tracker.store(writer, prompt, 0, range(987654320, 987654328), 1)
    tracker.admit(reader, prompt, CachedTokens(7), 2)
    tracker.finish(reader, 3, output=array("q", [123456789]))
    [exposure] = events.of(Exposure)
    assert (exposure.salts_differ, exposure.shared, exposure.possible) == (True, "entity", "project+turn")
    for secret in (b"salt-", b"123456789", b"98765432", b"user-2"):
        assert secret not in msgspec.json.encode(list(events))


@pytest.mark.parametrize(("first", "second"), [(("ab", "c"), ("a", "bc")), (("x", None), (None, "x"))])
def test_a_writer_in_another_namespace_explains_no_hit(first, second):
    tracker, events = recording_tracker()
    tracker.store(request("w", 8), key(range(8), first), 0, range(8), 1)
    tracker.admit(request("r", 8), key(range(8), second), CachedTokens(8), 2)
    assert [each.writer for each in events.of(Exposure)] == [None]


@pytest.mark.parametrize(("limit", "writer"), [(1000, "w"), (10, None)])
def test_a_hit_on_storage_after_a_flush_is_exposed_or_unknown_and_never_clean(limit, writer):
    tracker, events = recording_tracker(storage_only_elements=limit)
    tracker.store(request("w", 64), key(range(64)), 0, range(64), 1)
    tracker.copy(range(64), "host", 2)
    tracker.copy(range(64), "storage", 2)
    tracker.flush(3)
    tracker.admit(request("r", 64, entity="b"), key(range(64)), CachedTokens(storage=64), 4)
    assert [(each.tier, each.cause) for each in events.of(Eviction)] == [
        ("device", "flush"),
        ("host", "flush"),
    ]
    assert [(each.writer, each.tokens, each.tier) for each in events.of(Exposure)] == [
        (writer, 64, "storage")
    ]
    assert tracker.elements_held() <= limit


def test_a_store_that_every_rank_reports_is_one_store():
    tracker, events = recording_tracker()
    writer = request("w", 16)
    for _rank in range(3):
        tracker.store(writer, key(range(16)), 0, range(16), 1)
    assert [(type(each), each.tokens) for each in events] == [(Store, 16)]


def test_tokens_computed_again_after_an_unreported_eviction_change_writer():
    tracker, events = warmed(16)
    tracker.store(request("v", 16), key(range(16)), 10, range(10, 16), 2)
    assert [(type(each), each.writer, each.start, each.tokens) for each in events] == [
        (Eviction, "w", 10, 6),
        (Store, "v", 10, 6),
    ]


def test_after_a_loss_even_a_public_hit_has_no_known_writer_until_it_is_stored_again():
    tracker, events = warmed(16, public=8)
    tracker.forget()
    tracker.store(request("v", 16, public=8), key(range(24)), 16, range(16, 24), 2)
    tracker.admit(request("r", 16, public=8), key(range(24)), CachedTokens(24), 3)
    assert not events.of(Reuse)
    assert [(each.writer, each.tokens, each.labels.owner) for each in events.of(Exposure)] == [
        (None, 8, None),
        (None, 8, None),
        ("v", 8, "a"),
    ]
    tracker.evict(range(24), 4)
    assert (events.tokens(Eviction), tracker.elements_held()) == (8, 0)


def test_evictions_coalesce_by_segment_and_name_who_needed_the_room():
    tracker, events = warmed(30, public=10)
    tracker.store(request("v", 21), key([*range(20), 99]), 20, [99], 2)
    tracker.evict([99, *range(25, 30), *range(20, 25), *range(5, 20)], 3, displaced_by="b")
    assert [
        (each.writer, each.segment, each.start, each.tokens, each.displaced_by)
        for each in events.of(Eviction)
    ] == [
        ("v", 0, 20, 1, "b"),
        ("w", 0, 5, 5, "b"),
        ("w", 1, 0, 20, "b"),
    ]


def test_what_the_engines_warm_up_stored_is_nobodys_exposure():
    tracker, events = recording_tracker()
    tracker.store(TrackedRequest.internal("warm-up", "model"), key(range(4)), 0, range(4), 1)
    tracker.admit(request("r", 8), key(range(8)), CachedTokens(4), 2)
    assert [(type(each), each.writer) for each in events[1:]] == [(Reuse, "warm-up")]


def test_a_fingerprint_follows_a_segments_own_tokens_and_is_private_unless_the_segment_is_public():
    tracker, events = recording_tracker()
    for handle, first, forked in (("r", 1, 7), ("s", 2, 2**62)):
        each = request(handle, 2, public=1)
        tracker.admit(each, key([first, forked, 8]), CachedTokens(), 1, tokens=array("q", [first, 7, 8]))
        tracker.finish(each, 2)
    one, other = events
    assert one.segments[0].fingerprint != other.segments[0].fingerprint
    assert one.segments[1].fingerprint is None
    assert one.private.fingerprints == other.private.fingerprints
    assert [mark is None for mark in one.private.fingerprints] == [True, False]
