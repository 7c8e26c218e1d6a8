"""Where a cache key forks. Two requests share a token only if all forks up to it are equal."""

from array import array
from collections.abc import Iterator, Mapping
from itertools import accumulate

from cacheledger.core.enforcement.ruling import DecisionInput, EngineFacts
from cacheledger.core.enforcement.targets import APPLICATION_TYPES, ActiveControls
from cacheledger.core.events import KeyFork, SegmentLabels
from cacheledger.core.keys import Key
from cacheledger.core.scopes import Identity, required_ids
from cacheledger.core.times import END_OF_TIME_MS

PHASE_TOKENS = 64
"""Supplied texts that differ within their first so many tokens expire at different instants."""


def salt_from_digest(digest: bytes) -> int:
    return int.from_bytes(digest[:8]) >> 2


def find_forks(
    question: DecisionInput,
    kept: int,
    reuse_key: Mapping[str, str],
    controls: ActiveControls,
    engine: EngineFacts,
    now: int,
    key: Key,
) -> Iterator[tuple[KeyFork, int, int]]:
    """Each fork of the first `kept` segments, with its position and salt. The output counts as one.

    A fork rests only on its own segment and those before it, so a longer prompt repeats it.
    """
    labelled = question.labelled
    segments, identity = (*labelled.segments, labelled.output), labelled.identity
    versions = dict(enumerate(labelled.versions))
    parts = sorted((name, value) for name, value in reuse_key.items() if name != "tools")
    chain = key.digest(engine.model, sorted((engine.reuse_key or {}).items()), parts, question.salt)
    tools_from = _first_tools_segment(segments)
    last: object = None
    ttl_s = expires_at = None
    known: dict[SegmentLabels, tuple[object, int | None]] = {}
    for index, start in zip(range(kept), accumulate(question.lengths, initial=0), strict=False):
        labels = segments[index]
        tools = reuse_key.get("tools") if index >= tools_from else None
        if labels not in known:
            known[labels] = (
                _audience(labels, identity),
                controls.purge(labels, identity, engine.name, engine.model),
            )
        audience, purge = known[labels]
        state = (audience, versions.get(index), tools, purge)
        if state == last:
            continue
        last, chain = state, key.digest(chain, state)
        if labels.ttl_s and labels.ttl_s != ttl_s:
            ttl_s = labels.ttl_s
            supplied = labels.type in APPLICATION_TYPES
            opening = min(question.lengths[index], PHASE_TOKENS) if supplied else 0
            text = array("q", question.tokens[start : start + opening]).tobytes()
            own = _end_of_epoch(now, ttl_s * 1000, salt_from_digest(key.digest("phase", chain, text)))
            expires_at = min(own, expires_at or own)
        salt = key.digest(chain, expires_at) if expires_at else chain
        yield KeyFork(index, expires_at, purge), start, salt_from_digest(salt)


def _audience(labels: SegmentLabels, identity: Identity) -> tuple[object, ...]:
    """Who may share the segment, and all by which a verdict or a purge tells it from another."""
    content = (labels.document, labels.subjects, labels.ttl_s)
    if labels.public:
        return content
    held = required_ids(labels.scope)
    ids = [value for name, value in zip(Identity._fields, identity, strict=True) if name in held]
    # A purge takes a person's words and leaves what was supplied, so one must not pass for the other.
    supplied = labels.type in APPLICATION_TYPES and "user" not in held
    return (*content, labels.scope, ids, labels.sensitivity, labels.owner, supplied)


def _first_tools_segment(segments: tuple[SegmentLabels, ...]) -> int:
    """Where the schemas are or, if the template left them out, where the system contract ends."""
    types = [labels.type for labels in segments]
    if "tools" in types:
        return types.index("tools")
    return next((index for index, type in enumerate(types) if type not in ("template", "system")), 0)


def _end_of_epoch(now: int, length_ms: int, phase: int) -> int:
    return min(now + length_ms - (now + phase) % length_ms, END_OF_TIME_MS - 1)
