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
"""Application-supplied texts that differ within this many tokens expire at different times."""


def salt_from_digest(digest: bytes) -> int:
    return int.from_bytes(digest[:8]) >> 2


def find_forks(
    request: DecisionInput,
    kept: int,
    reuse_key: Mapping[str, str],
    controls: ActiveControls,
    engine: EngineFacts,
    now: int,
    key: Key,
) -> Iterator[tuple[KeyFork, int, int]]:
    """Yields each fork in the first `kept` segments, with its position and salt. The output is a segment.

    A fork depends only on its own segment and earlier ones, so a longer prompt has the same forks.
    """
    labelled = request.labelled
    segments, identity = (*labelled.segments, labelled.output), labelled.identity
    versions = dict(enumerate(labelled.versions))
    parts = sorted((name, value) for name, value in reuse_key.items() if name != "tools")
    chain = key.digest(engine.model, sorted((engine.reuse_key or {}).items()), parts, request.salt)
    tools_from = _first_tools_segment(segments)
    last: object = None
    ttl_s = expires_at = None
    known: dict[SegmentLabels, tuple[object, int | None]] = {}
    for index, start in zip(range(kept), accumulate(request.lengths, initial=0), strict=False):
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
            opening = min(request.lengths[index], PHASE_TOKENS) if supplied else 0
            text = array("q", request.tokens[start : start + opening]).tobytes()
            epoch_end = _end_of_epoch(now, ttl_s * 1000, salt_from_digest(key.digest("phase", chain, text)))
            expires_at = min(epoch_end, expires_at or epoch_end)
        salt = key.digest(chain, expires_at) if expires_at else chain
        yield KeyFork(index, expires_at, purge), start, salt_from_digest(salt)


def _audience(labels: SegmentLabels, identity: Identity) -> tuple[object, ...]:
    """Returns who may share the segment, and every label that a verdict or a purge can distinguish."""
    content = (labels.document, labels.subjects, labels.ttl_s)
    if labels.public:
        return content
    scope_ids = required_ids(labels.scope)
    ids = [value for name, value in zip(Identity._fields, identity, strict=True) if name in scope_ids]
    # Purging a person evicts what they wrote but not what the application supplied, so keep them apart.
    supplied = labels.type in APPLICATION_TYPES and "user" not in scope_ids
    return (*content, labels.scope, ids, labels.sensitivity, labels.owner, supplied)


def _first_tools_segment(segments: tuple[SegmentLabels, ...]) -> int:
    """Returns the tool schemas' segment or, if there is none, the first one after the system prompt."""
    types = [labels.type for labels in segments]
    if "tools" in types:
        return types.index("tools")
    return next((index for index, type in enumerate(types) if type not in ("template", "system")), 0)


def _end_of_epoch(now: int, length_ms: int, phase: int) -> int:
    return min(now + length_ms - (now + phase) % length_ms, END_OF_TIME_MS - 1)
