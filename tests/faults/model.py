"""What was sent, and the totals that it must give. It imports nothing from the product."""

import random
from collections import Counter
from typing import NamedTuple

ENTITIES = ("alpha", "beta")
REQUESTS_PER_BATCH = 6


class ModelRequest(NamedTuple):
    name: str
    entity: str
    person: str
    prompt: int
    output: int
    cached: int
    owner: str
    """Whose confidential state its cached tokens are."""


class SentBatch(NamedTuple):
    """One line of an engine's journal: a batch that it gave to its spool."""

    boot: str
    first: int
    events: int
    number: int | None
    """Names its requests. None for a batch that holds none, such as a start or a stop."""
    kept: bool
    """Whether the spool acknowledged it."""

    @property
    def identities(self):
        return {(self.boot, sequence) for sequence in range(self.first, self.first + self.events)}


def requests(boot, number):
    draw = random.Random(f"{boot} {number}")
    return [
        ModelRequest(
            f"{boot}-{number}-{place}",
            draw.choice(ENTITIES),
            f"person-{draw.randrange(500)}",
            draw.randrange(100, 5000),
            draw.randrange(1, 300),
            draw.choice((0, draw.randrange(1, 100))),
            draw.choice(ENTITIES),
        )
        for place in range(REQUESTS_PER_BATCH)
    ]


def totals(batches):
    """By (figure, entity)."""
    sums = Counter()
    for batch in batches:
        for each in requests(batch.boot, batch.number) if batch.number is not None else ():
            sums["requests", each.entity] += 1
            sums["prompt tokens", each.entity] += each.prompt
            sums["output tokens", each.entity] += each.output
            sums["cached tokens", each.entity] += each.cached
            sums["stored tokens", each.entity] += each.prompt - each.cached
            sums["reused tokens", each.owner] += each.cached
            sums["violations", each.owner] += bool(each.cached) and each.owner != each.entity
    return +sums


def gaps(batches):
    """The sequences that are absent although a later one of their boot came."""
    present = set().union(*(each.identities for each in batches))
    ends = dict(sorted(present))  # each boot keeps its highest
    return {(boot, sequence) for boot, end in ends.items() for sequence in range(end)} - present
