"""Generated events in the shape of RAG chat traffic, made quickly enough to fill a ledger with millions.

A request has a template, a public system prompt, two documents and a user turn. It makes about ten
events: a hit, its reuses and exposures, its stores, and the evictions of an earlier request's stores.
"""

import random
from collections import deque
from collections.abc import Iterator
from itertools import islice

from cacheledger.core import events as e
from cacheledger.core.keys import Key, pseudonym
from cacheledger.core.times import DAY_MS, parse_instant
from cacheledger.home import Home
from cacheledger.transport.emitter import Emitter

ENGINE = "bench"
ENGINES = [ENGINE, *(f"{ENGINE}-{n}" for n in (2, 3, 4))]
MONTH = "2026-03"
START = parse_instant(f"{MONTH}-01")
ENTITIES = [f"entity-{n}" for n in range(5)]
USERS = 10_000
DOCUMENTS = 2_000
POLICY = "\n".join(
    [
        "effective = 2026-01-01",
        "jurisdictions = { ae = {}, de = {} }",
        *(f'engines.{name}.jurisdiction = "ae"' for name in ENGINES),
        *(f'entities.{name}.jurisdiction = "{"de" if n == 4 else "ae"}"' for n, name in enumerate(ENTITIES)),
        'transfers = [{ id = "scc", from = "de", to = "ae", sensitivities = ["confidential"] }]',
    ]
)


def generate(count: int, boot: str, seed: int = 1) -> Iterator[e.Event]:
    """The same events for the same arguments, spread over about a month."""
    return islice(_generate_forever(random.Random(seed), boot, max(28 * DAY_MS * 10 // count, 1)), count)


def fill_spool(home: Home, count: int, seed: int = 1) -> None:
    emitter = Emitter(home.engine_keys(ENGINE), home.spool, spool_bytes=2**36)
    for event in generate(count - 1, emitter.boot, seed):
        emitter.emit(event)
    emitter.close(event.at)


def _generate_forever(chance: random.Random, boot: str, step_ms: int) -> Iterator[e.Event]:
    key = Key("a1b2c3", bytes(32))
    people = [pseudonym(key, "person", None, str(n)) for n in range(USERS)]
    files = [pseudonym(key, "document", None, str(n)) for n in range(DOCUMENTS)]
    resident: deque[e.Store] = deque()
    at, first = START, e.request_handle(boot, 0)

    def keyed(size: int) -> str:
        return f"{key.name}:{chance.randbytes(size).hex()}"

    yield e.EngineStart(at, "generated", "observe", e.CacheContract("model-a", 1, 2**20, 131_072))
    for number in range(2**36):
        at += chance.randint(0, 2 * step_ms)
        user = chance.randrange(USERS)
        request, entity, person = e.request_handle(boot, number), ENTITIES[user % 5], people[user]
        documents = [files[chance.randrange(DOCUMENTS // 5) * 5 + user % 5] for _ in range(2)]
        labels = [
            e.SegmentLabels("template", "public", "public", entity),
            e.SegmentLabels("system", "public", "public", entity),
            *(
                e.SegmentLabels("document", "entity", "confidential", entity, person, (), each)
                for each in documents
            ),
            e.SegmentLabels("user", "user", "confidential", entity, person),
            e.SegmentLabels("output", "user", "confidential", entity, person),
        ]
        lengths = [3, 400, *(chance.randint(20, 900) for _ in range(4))]
        hits = chance.choice([2, 2, 3, 3, 3, 4]) if resident else 0
        start, segments = 0, []
        for index, (its, tokens) in enumerate(zip(labels, lengths, strict=True)):
            if index >= hits:
                resident.append(stored := e.Store(at, request, index, start, tokens, its))
                yield stored
            elif its.public:
                yield e.Reuse(at, request, index, start, tokens, its, entity, first, entity, index, START)
            else:
                earlier = resident[-chance.randint(1, min(len(resident), 200))]
                crossing = chance.random() < 0.01
                owner = ENTITIES[(user + 1) % 4] if crossing else entity
                theirs = e.SegmentLabels(
                    its.type, its.scope, its.sensitivity, owner, earlier.labels.person, (), its.document
                )
                yield e.Exposure(
                    *(
                        at,
                        request,
                        index,
                        start,
                        tokens,
                        theirs,
                        entity,
                        earlier.writer,
                        owner,
                        index,
                        earlier.at,
                    ),
                    consumer_person=person,
                    shared="entity" if owner == entity else "public",
                )
            fingerprint = f"{key.name}:{index:016x}" if its.public else None
            segments.append(e.HitSegment(its, tokens, tokens * (index < hits), fingerprint))
            start += tokens
        while len(resident) > 3000:
            old = resident.popleft()
            yield e.Eviction(
                at,
                old.writer,
                old.segment,
                old.start,
                old.tokens,
                old.labels,
                "pressure",
                old.at,
                "device",
                entity,
            )
        fingerprints = (None, None, keyed(8), keyed(8), keyed(8))
        yield e.Hit(
            *(at, request, "model-a", e.Caller(entity, f"project-{user % 20}", person=person)),
            prompt_tokens=sum(lengths[:5]),
            cached_tokens=sum(lengths[:hits]),
            output_tokens=lengths[5],
            first_token_us=20_000 + 40 * sum(lengths[hits:5]) + chance.randrange(9000),
            endpoint="/v1/chat/completions",
            segments=tuple(segments[:5]),
            private=e.PrivateFields(
                chance.randbytes(16).hex(), None, keyed(12), None, fingerprints, (), keyed(8)
            ),
        )
