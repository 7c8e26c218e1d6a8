"""Where a cache key forks. Two requests share a token only if all forks up to it are equal."""

from array import array
from collections.abc import Iterator, Mapping
from itertools import accumulate

from ledger.core.enforcing.ruling import EngineFacts, Question
from ledger.core.enforcing.targets import SUPPLIED, InForce
from ledger.core.events import Fork, Labels
from ledger.core.keys import Key
from ledger.core.scopes import Identity, ids_of
from ledger.core.times import END_OF_TIME_MS

PHASE_TOKENS = 64
"""Supplied texts that differ within their first so many tokens expire at different instants."""


def salt_of(digest: bytes) -> int:
    return int.from_bytes(digest[:8]) >> 2


def find_forks(
    question: Question,
    kept: int,
    reuse_key: Mapping[str, str],
    controls: InForce,
    engine: EngineFacts,
    now: int,
    key: Key,
) -> Iterator[tuple[Fork, int, int]]:
    """Each fork of the first `kept` segments, with its position and salt. The output counts as one.

    A fork rests only on its own segment and those before it, so a longer prompt repeats it.
    """
    labelled = question.labelled
    segments, identity = (*labelled.segments, labelled.output), labelled.identity
    versions = dict(enumerate(labelled.versions))
    parts = sorted((name, value) for name, value in reuse_key.items() if name != "tools")
    chain = key.digest(engine.model, sorted((engine.reuse_key or {}).items()), parts, question.salt)
    tools_from = _tools_from(segments)
    last: object = None
    ttl_s = expires_at = None
    known: dict[Labels, tuple[object, int | None]] = {}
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
            supplied = labels.type in SUPPLIED
            opening = min(question.lengths[index], PHASE_TOKENS) if supplied else 0
            text = array("q", question.tokens[start : start + opening]).tobytes()
            own = _end_of_epoch(now, ttl_s * 1000, salt_of(key.digest("phase", chain, text)))
            expires_at = min(own, expires_at or own)
        salt = key.digest(chain, expires_at) if expires_at else chain
        yield Fork(index, expires_at, purge), start, salt_of(salt)


def _audience(labels: Labels, identity: Identity) -> tuple[object, ...]:
    """Who may share the segment, and all by which a verdict or a purge tells it from another."""
    content = (labels.document, labels.subjects, labels.ttl_s)
    if labels.public:
        return content
    held = ids_of(labels.scope)
    ids = [value for name, value in zip(Identity._fields, identity, strict=True) if name in held]
    # A purge takes a person's words and leaves what was supplied, so one must not pass for the other.
    supplied = labels.type in SUPPLIED and "user" not in held
    return (*content, labels.scope, ids, labels.sensitivity, labels.owner, supplied)


def _tools_from(segments: tuple[Labels, ...]) -> int:
    """Where the schemas are or, if the template left them out, where the system contract ends."""
    types = [labels.type for labels in segments]
    if "tools" in types:
        return types.index("tools")
    return next((index for index, type in enumerate(types) if type not in ("template", "system")), 0)


def _end_of_epoch(now: int, length_ms: int, phase: int) -> int:
    return min(now + length_ms - (now + phase) % length_ms, END_OF_TIME_MS - 1)
