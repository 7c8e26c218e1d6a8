"""Explains why each uncached token missed, as far as one replica can tell.

A hit goes into its entity's evidence pack. So no cause may reveal that another entity sent the same private
text, which would confirm a guess. Reports work that out for viewers who may see both entities.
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
    """The limits on one look-up that apply whatever the cache holds."""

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
    """Everything other than the text that changes a segment's key, or keeps it out of the cache."""

    audience: int
    tenant: int
    """A hash of the caller's entity. All public segments have the same value."""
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
    def __init__(
        self, page_size: int, remembered_blocks: int = REMEMBERED_BLOCKS, bigram_keys: bool = False
    ) -> None:
        self._page_size, self._bigram_keys = page_size, bigram_keys
        self._by_key: PrefixHistory[_MissReason | StoreProgress] = PrefixHistory(remembered_blocks)
        self._by_audience: PrefixHistory[_KeyInputs] = PrefixHistory(remembered_blocks)
        self._by_tenant: PrefixHistory[_KeyInputs] = PrefixHistory(remembered_blocks)
        self._segments: PrefixHistory[bool] = PrefixHistory(remembered_blocks)
        self._losses = 0

    def __len__(self) -> int:
        return len(self._by_key) + len(self._by_audience) + len(self._by_tenant) + len(self._segments)

    def on_messages_lost(self) -> None:
        self._losses += 1

    def on_evicted(self, writer: TrackedRequest, start: int, end: int, cause: EvictionCause, at: int) -> None:
        if writer.block_hashes:
            reason = _EVICTION_REASONS[cause]._replace(at=at)
            for name in writer.block_hashes.overlapping(start, end):
                self._by_key.put(name, reason)

    def explain(
        self,
        request: TrackedRequest,
        key: CacheKey,
        content: IntArray,
        held: int,
        rules: LookupRules,
        at: int,
    ) -> tuple[Miss, ...]:
        """Returns causes that sum to the uncached tokens, and adds the prompt to the history.

        `held` is the length of the prefix that the cache holds.
        """
        cached, inputs = sum(request.cached or ()), list(_key_inputs(request, rules))
        block_hashes = request.block_hashes = BlockHashes(StoreProgress(self._losses, cached))
        segment_hashes = [
            hash((each.tenant, digest)) for each, digest in zip(inputs, request.fingerprints, strict=True)
        ]
        ranges: list[tuple[int, _MissReason]] = []
        known, changed = max(held, cached), None
        for segment, end, text, key_hash in hash_blocks(request.starts, key, content):
            own = inputs[segment]
            for_audience, for_tenant = hash((text, own.audience)), hash((text, own.tenant))
            if end > cached:
                if own.restriction:
                    switched = own.restriction in ("kill_switch", "exposure_limit")
                    reason = _MissReason("kill_switch" if switched else "never_stored", own.restriction)
                elif outcome := self._by_key.get(key_hash):
                    reason, known = self._reason_from_outcome(outcome, end), max(known, end)
                elif earlier := self._by_audience.get(for_audience):
                    reason = _key_change_reason(earlier, own, at)
                elif others := self._by_tenant.get(for_tenant):
                    restriction = others.restriction
                    reason = (
                        _MissReason("never_stored", restriction)
                        if restriction
                        else _MissReason("out_of_scope")
                    )
                else:
                    changed = segment if changed is None else changed
                    moved = self._segments.get(segment_hashes[segment])
                    reason = _MissReason("changed_prefix", changed=changed) if moved else _FIRST_SEEN
                ranges.append((end, reason))
            if not own.restriction:
                self._by_key.put(key_hash, block_hashes.progress)
                block_hashes.ends.append(end)
                block_hashes.keys.append(key_hash)
                self._by_audience.put(for_audience, own)
            self._by_tenant.put(for_tenant, own)
        for digest in segment_hashes:
            self._segments.put(digest, True)
        rule_ranges = self._rule_ranges(request.prompt_tokens, held, known, rules)
        return _misses_by_segment(request, cached, rule_ranges, [*ranges, (request.prompt_tokens, _UNKNOWN)])

    def _reason_from_outcome(self, outcome: _MissReason | StoreProgress, end: int) -> _MissReason:
        if isinstance(outcome, _MissReason):
            return outcome
        if outcome.losses != self._losses or outcome.stored_until + self._page_size > end:
            return _UNKNOWN  # It may have been stored, and no eviction was seen.
        return _MissReason("never_stored", "not_kept" if outcome.finished else "in_flight")

    def _rule_ranges(
        self, prompt: int, held: int, known: int, rules: LookupRules
    ) -> list[tuple[int, _MissReason | None]]:
        """Returns the end of each range of tokens, and the look-up rule that explains it, if any.

        For text that was seen under this same key, a rule takes precedence over the history.
        """
        # With bigram keys, the last token of any match is computed again, since the next token differs.
        allowed = max(min(known, prompt - rules.last_token) - self._bigram_keys, 0)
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
        tenant = hash(None if labels.public else (identity.entity,))
        restriction = stop.cause if stop and index >= stop.segment else None
        own = hash((audience, tenant))
        yield _KeyInputs(
            own, tenant, request.reuse_key or {}, versioned, labelled_as, expires_at, purge, restriction
        )


def _key_change_reason(old: _KeyInputs, new: _KeyInputs, at: int) -> _MissReason:
    """Explains a miss on text that the same audience sent before under a different key."""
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
    rule_ranges: list[tuple[int, _MissReason | None]],
    ranges: list[tuple[int, _MissReason]],
) -> tuple[Miss, ...]:
    """Returns one miss for each segment and reason, with the latest time among those merged."""
    found: dict[tuple[int, MissCause, str | None, int | None], tuple[int, int | None]] = {}
    rule = range_index = segment = 0
    while position < request.prompt_tokens:
        while rule_ranges[rule][0] <= position:
            rule += 1
        while ranges[range_index][0] <= position:
            range_index += 1
        while request.starts[segment + 1] <= position:
            segment += 1
        end = min(rule_ranges[rule][0], ranges[range_index][0], request.starts[segment + 1])
        reason = rule_ranges[rule][1] or ranges[range_index][1]
        name = (segment, reason.cause, reason.detail, reason.changed)
        tokens, at = found.get(name, (0, None))
        found[name] = (tokens + end - position, max(at or 0, reason.at or 0) or None)
        position = end
    return tuple(
        Miss(segment, tokens, cause, detail, changed, at)
        for (segment, cause, detail, changed), (tokens, at) in found.items()
    )
