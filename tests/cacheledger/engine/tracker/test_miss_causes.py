import random
from array import array
from collections import Counter

import pytest

from cacheledger.core.controls import ControlTarget, Purge
from cacheledger.core.events import Hit, Miss
from cacheledger.engine.tracker.cache_model import CacheModel
from cacheledger.engine.tracker.miss_causes import LookupRules
from cacheledger.engine.tracker.request import CachedTokens
from tests.support.enforcing import ALI, ANA, BEN, PUBLIC, USER_TURN, ModelledEngine, part
from tests.support.events import T0
from tests.support.tracking import key, recording_tracker, request


def why(engine, *asked, **more):
    engine.ask(*asked, **more)
    return engine.events.of(Hit)[-1].misses


class Observing:
    def __init__(self, page_size=1, capacity=None, **options):
        self.tracker, self.events = recording_tracker(page_size, **options)
        self.cache, self.now = CacheModel(self.tracker, capacity), 0

    def why(self, *segments, output=()):
        self.now += 1
        asking = request(f"r{self.now}", *map(len, segments))
        tokens = [token for segment in segments for token in segment]
        self.cache.serve(asking, key(tokens), self.now, array("q", output))
        self.tracker.finish(asking, self.now)
        return self.events.of(Hit)[-1].misses


def test_new_text_is_first_seen_and_a_repeat_pays_only_the_engines_rules():
    engine = Observing(page_size=16)
    assert engine.why(range(200)) == (Miss(0, 200, "first_seen"),)
    assert engine.why(range(200)) == (Miss(0, 7, "page_rounding"), Miss(0, 1, "last_token"))


def test_known_text_behind_a_new_segment_names_that_segment():
    engine = Observing()
    engine.why(range(10), [500], range(100, 200))
    assert engine.why(range(10), [501], range(100, 200)) == (
        Miss(1, 1, "first_seen"),
        Miss(2, 100, "changed_prefix", changed=1),
    )


def test_an_eviction_and_a_flush_say_when():
    engine = Observing(capacity=150)
    engine.why(range(100))
    engine.why(range(1000, 1100))
    assert engine.why(range(100))[0] == Miss(0, 99, "evicted", at=2)
    engine.cache.flush(7)
    assert engine.why(range(100))[0] == Miss(0, 99, "flushed", "flush", at=7)


def test_an_answer_that_came_back_in_a_prompt_is_known_when_it_is_evicted():
    engine = Observing(capacity=400)
    engine.why(range(50), output=range(50, 201))
    engine.why(range(50), range(50, 200), range(200, 220))
    engine.why(range(1000, 1400))
    assert {each.cause for each in engine.why(range(50), range(50, 200), range(200, 220))} == {
        "evicted",
        "last_token",
    }


@pytest.mark.parametrize(
    ("between", "cause", "detail"),
    [
        (lambda tracker, first: None, "never_stored", "in_flight"),
        (lambda tracker, first: tracker.finish(first, 1, aborted=True), "never_stored", "not_kept"),
        (lambda tracker, first: tracker.forget(), "unknown", None),
    ],
)
def test_a_prompt_that_did_not_reach_the_cache_is_never_stored_unless_sight_was_lost(between, cause, detail):
    (tracker, _), first, second = recording_tracker(), request("a", 100), request("b", 100)
    tracker.admit(first, key(range(100)), CachedTokens(), 1)
    between(tracker, first)
    tracker.admit(second, key(range(100)), CachedTokens(), 2)
    assert second.misses[0] == Miss(0, 99, cause, detail)


def test_a_miss_on_state_that_the_cache_holds_is_unknown_unless_a_rule_explains_it():
    engine, scored, odd = Observing(), request("a", 100), request("b", 100)
    engine.why(range(100))
    engine.tracker.admit(scored, key(range(100)), CachedTokens(30), 2, rules=LookupRules(scored_from=30))
    engine.tracker.admit(odd, key(range(100)), CachedTokens(30), 2)
    assert (scored.misses[0], odd.misses[0]) == (Miss(0, 69, "log_probabilities"), Miss(0, 69, "unknown"))


def test_a_hit_never_tells_that_another_entity_sent_the_same_private_text():
    engine, user_turn = ModelledEngine(), part("user", range(200, 300), scope="user")
    engine.ask(ANA, PUBLIC, user_turn)
    assert why(engine, BEN, PUBLIC, user_turn) == (Miss(1, 100, "first_seen"),)
    assert why(engine, ALI, PUBLIC, user_turn) == (Miss(1, 100, "out_of_scope"),)


def test_a_changed_key_names_its_part():
    engine = ModelledEngine()
    engine.ask(ANA, USER_TURN)
    assert why(engine, ANA, USER_TURN, reuse_key={"adapter": "x"}) == (
        Miss(0, 100, "reuse_key_changed", "adapter"),
    )
    engine.ask(ANA, part("document", range(50), document="d", version="1"))
    assert why(engine, ANA, part("document", range(50), document="d", version="2")) == (
        Miss(0, 50, "reuse_key_changed", "document_version"),
    )


def test_expiry_and_a_purge_are_named_though_a_colleague_asked_in_between():
    engine, brief = ModelledEngine(), part("user", range(100), scope="user", ttl_s=60)
    engine.ask(ANA, brief)
    ends = engine.ruling.expires_at(0)
    engine.now = T0 + 60_000
    engine.ask(ALI, brief)
    assert why(engine, ANA, brief) == (Miss(0, 100, "expired", at=ends),)
    engine.control(purges=[Purge(3, ControlTarget(entity="alpha"))])
    assert why(engine, ANA, brief) == (Miss(0, 100, "flushed", "purge"),)


def test_memory_is_bounded_and_keeps_what_is_recent():
    engine = Observing(capacity=100, remembered_blocks=20)
    for n in range(500):
        engine.why(range(n * 100, n * 100 + 100))
    assert len(engine.tracker.misses) <= 8 * 20
    assert engine.why(range(49_800, 49_900))[0].cause == "evicted"


@pytest.mark.parametrize("seed", range(12))
def test_every_uncached_token_of_every_segment_has_exactly_one_cause(seed):
    rng, seen = random.Random(seed), Counter()
    engine = ModelledEngine(page_size=rng.choice([1, 4, 16]), capacity=900, enforcing=seed % 3 > 0)
    labels = [{}, {"scope": "public"}, {"scope": "user"}, {"ttl_s": 5}, {"sensitivity": "secret"}]
    parts = [
        part("user", range(n * 1000, n * 1000 + rng.choice([0, 1, 30, 64, 150])), **rng.choice(labels))
        for n in range(8)
    ]
    for _ in range(150):
        engine.now += rng.randrange(1000)
        if rng.random() < 0.03:
            rng.choice([lambda: engine.cache.flush(engine.now), engine.tracker.forget])()
        prompt = rng.choices(parts, k=rng.randint(1, 3))
        engine.ask(rng.choice([ANA, ALI, BEN]), *prompt, output=range(rng.randrange(20)))
    for hit in engine.events.of(Hit):
        explained = [sum(m.tokens for m in hit.misses if m.segment == n) for n in range(len(hit.segments))]
        assert explained == [each.tokens - each.cached for each in hit.segments]
        assert sum(each.tokens for each in hit.misses) == hit.prompt_tokens - hit.cached_tokens
        assert all(each.tokens > 0 for each in hit.misses)
        seen.update(each.cause for each in hit.misses)
    assert len(seen) >= 3
