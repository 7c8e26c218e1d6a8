"""Why each uncached token missed, as far as one replica can tell.

A hit goes into its entity's evidence pack. So no cause here tells that another entity sent the same
private text under another key: that would confirm a guess. Reports work it out for who may see both.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cacheledger.core.events import EvictionCause, KeyFork, Miss, MissCause, SegmentRestriction
from cacheledger.core.scopes import Identity, required_ids
from cacheledger.engine.tracker.prefix_history import BlockHashes, PrefixHistory, StoreProgress, hash_blocks
from cacheledger.engine.tracker.radix_tree import CacheKey, IntArray
from cacheledger.engine.tracker.request import TrackedRequest

REMEMBERED_BLOCKS = 2**16


class LookupRules(NamedTuple):
    """What limited one look-up, whatever the cache held."""

    last_token: bool = True
    """The engine computes a prompt's last token again."""
    scored_from: int | None = None
    """The token from which the caller asked for log-probabilities."""
    forks: Sequence[KeyFork] = ()
    restrictions: Sequence[SegmentRestriction] = ()


DEFAULT_RULES = LookupRules()


class _MissReason(NamedTuple):
    cause: MissCause
    detail: str | None = None
    at: int | None = None
    changed: int | None = None


class _KeyInputs(NamedTuple):
    """All beside the text that shapes a segment's key, or keeps it out of the cache."""

    audience: int
    family: int
    """Its entity, or everyone's."""
    reuse_key: dict[str, str]
    versions: int
    labels: int
    expires_at: int | None
    purge: int | None
    restriction: str | None


_UNKNOWN, _FIRST_SEEN = _MissReason("unknown"), _MissReason("first_seen")
_EVICTION_REASONS: dict[EvictionCause, _MissReason] = {
    "pressure": _MissReason("evicted"),
    "expiry": _MissReason("expired"),
    "flush": _MissReason("flushed", "flush"),
    "purge": _MissReason("flushed", "purge"),
    "restart": _MissReason("flushed", "restart"),
}


class MissExplainer:
    def __init__(self, page_size: int, remembered_blocks: int = REMEMBERED_BLOCKS) -> None:
        self._page_size = page_size
        self._by_key: PrefixHistory[_MissReason | StoreProgress] = PrefixHistory(remembered_blocks)
        self._by_audience: PrefixHistory[_KeyInputs] = PrefixHistory(remembered_blocks)
        self._by_family: PrefixHistory[_KeyInputs] = PrefixHistory(remembered_blocks)
        self._segments: PrefixHistory[bool] = PrefixHistory(remembered_blocks)
        self._losses = 0

    def __len__(self) -> int:
        return len(self._by_key) + len(self._by_audience) + len(self._by_family) + len(self._segments)

    def on_messages_lost(self) -> None:
        self._losses += 1

    def on_evicted(self, writer: TrackedRequest, start: int, end: int, cause: EvictionCause, at: int) -> None:
        if writer.trail:
            why = _EVICTION_REASONS[cause]._replace(at=at)
            for name in writer.trail.touching(start, end):
                self._by_key.put(name, why)

    def explain(
        self,
        request: TrackedRequest,
        key: CacheKey,
        content: IntArray,
        held: int,
        rules: LookupRules,
        at: int,
    ) -> tuple[Miss, ...]:
        """Causes that sum to the uncached tokens. The cache holds the first `held`. Remembers the prompt."""
        cached, terms = sum(request.cached or ()), list(_key_inputs(request, rules))
        trail = request.trail = BlockHashes(StoreProgress(self._losses, cached))
        marks = [hash((each.family, mark)) for each, mark in zip(terms, request.fingerprints, strict=True)]
        stretches: list[tuple[int, _MissReason]] = []
        known, changed = max(held, cached), None
        for segment, end, text, keyed in hash_blocks(request.starts, key, content):
            own = terms[segment]
            for_audience, for_family = hash((text, own.audience)), hash((text, own.family))
            if end > cached:
                if own.restriction:
                    switched = own.restriction in ("kill_switch", "exposure_limit")
                    why = _MissReason("kill_switch" if switched else "never_stored", own.restriction)
                elif fate := self._by_key.get(keyed):
                    why, known = self._fate(fate, end), max(known, end)
                elif earlier := self._by_audience.get(for_audience):
                    why = _why_key_changed(earlier, own, at)
                elif others := self._by_family.get(for_family):
                    barred = others.restriction
                    why = _MissReason("never_stored", barred) if barred else _MissReason("out_of_scope")
                else:
                    changed = segment if changed is None else changed
                    moved = self._segments.get(marks[segment])
                    why = _MissReason("changed_prefix", changed=changed) if moved else _FIRST_SEEN
                stretches.append((end, why))
            if not own.restriction:
                self._by_key.put(keyed, trail.progress)
                trail.ends.append(end)
                trail.keys.append(keyed)
                self._by_audience.put(for_audience, own)
            self._by_family.put(for_family, own)
        for mark in marks:
            self._segments.put(mark, True)
        ruled = self._by_rule(request.prompt_tokens, held, known, rules)
        return _misses_by_segment(request, cached, ruled, [*stretches, (request.prompt_tokens, _UNKNOWN)])

    def _fate(self, fate: _MissReason | StoreProgress, end: int) -> _MissReason:
        if isinstance(fate, _MissReason):
            return fate
        if fate.losses != self._losses or fate.stored_until + self._page_size > end:
            return _UNKNOWN  # It may have been stored, and was not seen to leave.
        return _MissReason("never_stored", "not_kept" if fate.finished else "in_flight")

    def _by_rule(
        self, prompt: int, held: int, known: int, rules: LookupRules
    ) -> list[tuple[int, _MissReason | None]]:
        """Where each stretch ends. Of text known under this very key, a rule comes before its fate."""
        allowed = min(known, prompt - rules.last_token)
        usable = allowed if rules.scored_from is None else min(allowed, rules.scored_from)
        paged = usable // self._page_size * self._page_size
        return [
            (min(held, paged), _UNKNOWN),
            (paged, None),
            (usable, _MissReason("page_rounding")),
            (allowed, _MissReason("log_probabilities")),
            (known, _MissReason("last_token")),
            (prompt, None),
        ]


def _key_inputs(request: TrackedRequest, rules: LookupRules) -> Iterator[_KeyInputs]:
    labelled, forks = request.labelled, {fork.segment: fork for fork in rules.forks}
    identity, stop = labelled.identity, next(iter(rules.restrictions), None)
    versions = dict(enumerate(labelled.versions))
    audience, versioned, labelled_as, expires_at, purge = hash(request.salt), 0, 0, None, None
    for index, labels in enumerate(labelled.segments):
        if fork := forks.get(index):
            held = required_ids(labels.scope)
            ids = (value for name, value in zip(Identity._fields, identity, strict=True) if name in held)
            audience = hash((audience, *ids))
            versioned = hash((versioned, versions.get(index)))
            facts = (labels.sensitivity, labels.document, labels.subjects, labels.ttl_s)
            labelled_as = hash((labelled_as, facts))
            expires_at = fork.expires_at
            purge = purge if fork.purge is None else max(fork.purge, purge or 0)
        family = hash(None if labels.public else (identity.entity,))
        restriction = stop.cause if stop and index >= stop.segment else None
        own = hash((audience, family))
        yield _KeyInputs(
            own, family, request.reuse_key or {}, versioned, labelled_as, expires_at, purge, restriction
        )


def _why_key_changed(old: _KeyInputs, new: _KeyInputs, at: int) -> _MissReason:
    """The same audience sent the same text, under another key."""
    if old.purge != new.purge:
        return _MissReason("flushed", "purge")
    if old.expires_at is not None and old.expires_at != new.expires_at and old.expires_at <= at:
        return _MissReason("expired", at=old.expires_at)
    parts = sorted({name for name, _ in old.reuse_key.items() ^ new.reuse_key.items()})
    if not parts and old.versions != new.versions:
        parts = ["document_version"]
    if not parts and old.labels != new.labels:
        parts = ["labels"]
    return _MissReason("reuse_key_changed", ", ".join(parts)[:256]) if parts else _UNKNOWN


def _misses_by_segment(
    request: TrackedRequest,
    position: int,
    ruled: list[tuple[int, _MissReason | None]],
    stretches: list[tuple[int, _MissReason]],
) -> tuple[Miss, ...]:
    """One miss for each segment and reason. Of several instants, the last is kept."""
    found: dict[tuple[int, MissCause, str | None, int | None], tuple[int, int | None]] = {}
    rule = stretch = segment = 0
    while position < request.prompt_tokens:
        while ruled[rule][0] <= position:
            rule += 1
        while stretches[stretch][0] <= position:
            stretch += 1
        while request.starts[segment + 1] <= position:
            segment += 1
        end = min(ruled[rule][0], stretches[stretch][0], request.starts[segment + 1])
        why = ruled[rule][1] or stretches[stretch][1]
        name = (segment, why.cause, why.detail, why.changed)
        tokens, at = found.get(name, (0, None))
        found[name] = (tokens + end - position, max(at or 0, why.at or 0) or None)
        position = end
    return tuple(
        Miss(segment, tokens, cause, detail, changed, at)
        for (segment, cause, detail, changed), (tokens, at) in found.items()
    )
