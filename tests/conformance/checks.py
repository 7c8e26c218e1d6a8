"""Checks that several servers' tests share."""

import random
import re
from array import array

import msgspec

from cacheledger.core.context import Label
from cacheledger.core.events import Eviction, Store
from tests.conformance.rig import BERLIN, GULF, token_ids

MARKER = "Zebulon Quixley owes 48213 dirhams"
PERSON, SALT, DOCUMENT = "zebulon.quixley@example.com", "salt-of-quixley", "file-of-quixley"


def resident(events):
    return sum(
        e.tokens * (1 if isinstance(e, Store) else -1) for e in events if isinstance(e, Store | Eviction)
    )


def overflow(rig, seed, requests, capacity):
    """Sends and checks seeded traffic that overflows the cache.

    Returns each prompt with its answer, and the tokens that the events say are left.
    """
    rig.server.flush_cache()
    rng, served = random.Random(seed), []
    history = [token_ids(f"stem{seed}{n}", 60) for n in range(4)]
    for n in range(requests):
        earlier = rng.choice(history)
        prompt = earlier[: rng.choice([len(earlier), rng.randint(1, len(earlier))])][:240]
        prompt = prompt + token_ids(f"tail{seed}{n}", rng.choice([0, 40, 90, 130]))
        answer = rig.generate(prompt, rig.signed(rng.choice([GULF, BERLIN])), rng.randint(1, 3))
        history.append(prompt + answer["output_ids"])
        served.append((prompt, answer))

    hits = [rig.hit(answer["id"]) for _, answer in served]
    assert [hit.cached_tokens for hit in hits] == [answer["cached_tokens"] for _, answer in served]
    assert all(None not in rig.writers(hit) for hit in hits)
    assert all(sum(rig.writers(hit).values()) == hit.cached_tokens for hit in hits)
    handles = {hit.request for hit in hits}
    ours = [event for event in rig.read(Store | Eviction) if event.writer in handles]
    evicted = [event for event in ours if isinstance(event, Eviction)]
    assert sum(event.tokens for event in evicted) > 200
    assert {event.cause for event in evicted} == {"pressure"}
    assert {event.displaced_by for event in evicted} >= {GULF, BERLIN}
    assert 0 < resident(ours) <= capacity
    return served, resident(ours)


def send_marker(rig, **body):
    """Sends the marker and raw ids to every route, twice. Returns the patterns that would show a leak."""
    labels = (Label(sensitivity="personal", subjects=(PERSON,), document=DOCUMENT, version=DOCUMENT),)
    for entity in (GULF, BERLIN):
        headers = rig.signed(entity, PERSON, conversation=PERSON, labels=labels)
        rig.chat([{"role": "user", "content": MARKER}], headers, cache_salt=SALT, **body)
        rig.hit(rig.generate(MARKER, headers, cache_salt=SALT, **body)["id"])
    tokens = rig.tokenize(MARKER)
    runs = [tokens[at : at + 3] for at in range(len(tokens) - 2)]
    packed = [array(code, run).tobytes() for run in runs for code in "iq"]
    packed += [msgspec.msgpack.encode(run)[1:] for run in runs if max(run) > 255]
    written = [rb"\D{1,3}".join(b"%d" % token for token in run) for run in runs]
    return [rb"(?i:quixley)", *map(re.escape, packed), *(rb"(?<!\d)%s(?!\d)" % each for each in written)]


def assert_no_content(patterns, places):
    betrayal = re.compile(b"|".join(patterns))
    assert betrayal.search(MARKER.encode())
    assert sum(map(len, places)) > 10_000
    assert not [found[0] for place in places if (found := betrayal.search(place))]
