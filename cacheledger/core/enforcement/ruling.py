"""What goes into a decision, and what comes out."""

from array import array
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct

from cacheledger.core.events import DecisionEvent, KeyFork, SegmentRestriction, Tier, UnstoredTokens
from cacheledger.core.policy.labelling import LabelledPrompt

_FORK_VALUE_BASE = 2**62


class EngineFacts(NamedTuple):
    name: str
    model: str
    tiers: Sequence[Tier] = ("device",)
    reuse_key: Mapping[str, str] | None = None
    """The engine's parts, such as weights, tokenizer, KV dtype and attention settings."""


class DecisionInput(NamedTuple):
    """One prompt, as the engine found it."""

    labelled: LabelledPrompt
    lengths: Sequence[int]
    """The tokens in each of `labelled.segments`."""
    tokens: Sequence[int] = ()
    """Used only to stagger expiry. Without them, prefixes with equal labels expire together."""
    reuse_key: Mapping[str, str] | None = None
    """Digests of the request's parts: `adapter`, `tools` and `sampling`."""
    salt: str | None = None
    """The salt that the caller asked for. It holds even on a route that drops it."""
    credentials: Mapping[int, str] | None = None
    """By segment, the detector's rule that found a credential in it."""
    tampered: bool = False
    """The caller tried to set one of our parameters."""


class Ruling(Struct, frozen=True, omit_defaults=True):
    """Everything that a scheduler needs to build the key without a clock or policy, and what is recorded."""

    outcome: Literal["cached", "partly_cached", "uncached", "refused"]
    positions: tuple[int, ...]
    """Where the key forks, rising from 0. The prompt's length is the output's first token."""
    salts: tuple[int, ...]
    """For each position, 62 bits for `fork_value`. They never leave the engine's host."""
    store_limit: int | None = None
    """The token from which nothing may be stored. The last fork is there, and is unique to the request."""
    refusal: str | None = None
    """Why the request must not be served, in words for its caller."""
    forks: tuple[KeyFork, ...] = ()
    restrictions: tuple[SegmentRestriction, ...] = ()
    unstored: tuple[UnstoredTokens, ...] = ()
    policy_version: int = 0
    controls_version: int | None = None
    unconfirmed_since: int | None = None

    def expires_at(self, segment: int) -> int | None:
        """Returns the time after which no request can reuse what this one stores of a segment."""
        before = bisect_right(self.forks, segment, key=lambda fork: fork.segment)
        return self.forks[before - 1].expires_at if before else None

    def event(self, at: int, request: str, entity: str | None) -> DecisionEvent:
        return DecisionEvent(
            at,
            request,
            entity,
            self.outcome,
            self.policy_version,
            self.controls_version,
            self.forks,
            self.restrictions,
            self.unstored,
            unconfirmed_since=self.unconfirmed_since,
        )


class DecisionResult(NamedTuple):
    ruling: Ruling
    labelled: LabelledPrompt
    """The final labels: secret from the first credential on."""
    reuse_key: dict[str, str] | None
    """The parts of the reuse key that applied, to be recorded in the hit."""


def fork_value(salt: int, token: int) -> int:
    """Returns the value that replaces a token in the key: 63 bits, distinct per token, and no token's id."""
    return _FORK_VALUE_BASE | (salt ^ token) % _FORK_VALUE_BASE


def apply_forks(elements: "array[int]", forks: Sequence[tuple[int, int]], start: int = 0) -> "array[int]":
    """Part of a cache key with a fork value at each (position, salt). Forks outside that part are ignored.

    `elements` begins at position `start` of the key. It is never changed, since it may be the model's input.
    """
    if not forks:
        return elements
    forked = elements[:]
    for position, salt in forks:
        index = position - start
        if 0 <= index < len(forked):
            forked[index] = fork_value(salt, forked[index])
    return forked
