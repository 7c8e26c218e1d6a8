"""Seeded traffic, held against a cache that keeps one record for every page of every tier."""

import random
from collections import Counter
from functools import cache

import pytest

from cacheledger.core.events import Eviction, Exposure, Reuse, Store
from cacheledger.engine.tracker.request import CachedTokens
from tests.support.tracking import key, recording_tracker, request


@cache
def place(of, position):
    """The segment and offset of one token, counted the slow way."""
    tokens = [(segment, offset) for segment, size in enumerate([*of.lengths, 99]) for offset in range(size)]
    return tokens[position]


class Naive:
    def __init__(self, size):
        self.size = size
        self.tiers = {"device": {}, "host": {}}

    def prefixes(self, namespace, tokens):
        return [(namespace, *tokens[:end]) for end in range(self.size, len(tokens) + 1, self.size)]

    def resident(self):
        return Counter(
            (tier, writer.handle, *place(writer, position))
            for tier, pages in self.tiers.items()
            for prefix, writer in pages.items()
            for position in range(len(prefix) - 1 - self.size, len(prefix) - 1)
        )

    def leaf_run(self, rng, tier):
        """Pages from some leaf upwards, in the order of the prompt."""
        pages, run = self.tiers[tier], []

        def is_leaf(prefix):
            return not any(other[: -self.size] == prefix and other not in run for other in pages)

        prefix = rng.choice([each for each in pages if is_leaf(each)])
        while prefix in pages and is_leaf(prefix) and (not run or rng.random() < 0.8):
            run.insert(0, prefix)
            prefix = prefix[: -self.size]
        return run


@pytest.mark.parametrize("size", [1, 3])
@pytest.mark.parametrize("seed", range(4))
def test_every_cached_and_resident_token_has_the_writer_that_a_naive_cache_gives_it(seed, size):
    rng, naive, names = random.Random(seed), Naive(size), {}
    tracker, events = recording_tracker(size)
    device, host = naive.tiers.values()
    resident, prompts = Counter(), [[]]

    def named(prefixes):
        return [names.setdefault(prefix, len(names)) for prefix in prefixes]

    for now in range(150):
        events.clear()
        tier = rng.choice(["device", "device", "host"])
        if rng.random() < 0.4 and naive.tiers[tier]:
            pages = []
            for _ in range(rng.randint(1, 3)):
                for prefix in naive.leaf_run(rng, tier) if naive.tiers[tier] else ():
                    del naive.tiers[tier][prefix]
                    pages.append(prefix)
            tracker.evict(named(pages), now, tier)
        else:
            earlier = rng.choice(prompts)
            tokens = earlier[: rng.randint(0, len(earlier))][:20] + rng.choices(range(2), k=9)
            prompts.append(tokens)
            public, first = rng.randint(0, 2), rng.randint(0, 4)
            prompt = len(tokens) - 2
            reader = request(
                f"r{now}", first, prompt - public - first, public=public, entity=rng.choice("ab")
            )
            namespace = rng.choice([None, None, "salt"])
            prefixes, expected, counts = naive.prefixes(namespace, tokens), [], []
            for tier, pages in naive.tiers.items():
                before = len(expected)
                while len(expected) + size <= prompt and prefixes[len(expected) // size] in pages:
                    writer = pages[prefixes[len(expected) // size]]
                    expected += [
                        (*place(reader, at), writer.handle, place(writer, at)[0], tier)
                        for at in range(len(expected), len(expected) + size)
                    ]
                counts.append(len(expected) - before)
            tracker.admit(reader, key(tokens[:prompt], namespace), CachedTokens(*counts), now)
            assert expected == [
                (each.segment, each.start + offset, each.writer, each.writer_segment, each.tier)
                for each in events.of(Reuse, Exposure)
                for offset in range(each.tokens)
            ]
            loaded, computed = (
                prefixes[counts[0] // size : sum(counts) // size],
                prefixes[sum(counts) // size :],
            )
            tracker.copy(named(loaded), "device", now)
            device.update({prefix: host[prefix] for prefix in loaded})
            computed = [prefix for prefix in computed if prefix not in device]
            tracker.store(
                reader, key(tokens, namespace), (len(prefixes) - len(computed)) * size, named(computed), now
            )
            device.update(dict.fromkeys(computed, reader))
            if rng.random() < 0.3:
                backed_up = [each for each in prefixes[: rng.randint(1, 12)] if each not in host]
                tracker.copy(named(backed_up), "host", now)
                host.update({prefix: device[prefix] for prefix in backed_up})
        for each in events.of(Store, Eviction):
            for offset in range(each.start, each.start + each.tokens):
                resident[each.tier, each.writer, each.segment, offset] += 1 if type(each) is Store else -1
        assert resident == naive.resident()
        assert tracker.elements_held() == len(device.keys() | host.keys()) * size
