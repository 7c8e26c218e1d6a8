"""Turns ranges of tokens into events, one for each segment that a range touches."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from cacheledger.core.events import Exposure, HitSegment, Reuse, Tier
from cacheledger.core.keys import Key, fingerprint
from cacheledger.core.scopes import intersect_scopes, shared_scopes
from cacheledger.engine.tracker.mirror import TierCopy
from cacheledger.engine.tracker.radix_tree import CacheKey, IntArray
from cacheledger.engine.tracker.request import SegmentSlice, TrackedRequest


class Extent(NamedTuple):
    """Tokens `start` to `end` of a key, in one tier. Without a copy, their writer is unknown."""

    start: int
    end: int
    tier: Tier
    copy: TierCopy | None


def merge_extents(extents: Iterable[Extent]) -> list[Extent]:
    """Joins each extent to the one before it, where it continues that one."""
    joined: list[Extent] = []
    for extent in extents:
        if joined and joined[-1].end == extent.start and joined[-1][2:] == extent[2:]:
            joined[-1] = joined[-1]._replace(end=extent.end)
        elif extent.start < extent.end:
            joined.append(extent)
    return joined


def reuse_events(recipient: TrackedRequest, extent: Extent, at: int) -> Iterator[Reuse]:
    """Yields an event for each range in which neither the recipient's nor the writer's segment changes."""
    for own in recipient.segment_slices(extent.start, extent.end):
        if extent.copy is None:
            yield _exposure_of_unknown_writer(recipient, own, extent.tier, at)
            continue
        writer, written_at = extent.copy
        first, start = recipient.starts[own.segment] + own.start, own.start
        for written in writer.segment_slices(first, first + own.tokens):
            common = (
                at,
                recipient.handle,
                own.segment,
                start,
                written.tokens,
                written.labels,
                recipient.labelled.caller.entity,
                writer.handle,
                writer.labelled.caller.entity,
                written.segment,
                written_at,
                extent.tier,
            )
            start += written.tokens
            if written.labels.public:
                yield Reuse(*common)
                continue
            shared, possible = shared_scopes(writer.labelled.identity, recipient.labelled.identity)
            yield Exposure(
                *common,
                consumer_person=recipient.labelled.caller.person,
                shared=shared,
                possible=None if possible == shared else possible,
                salts_differ=writer.salt != recipient.salt,
            )


def join_reuses(events: Iterable[Reuse]) -> list[Reuse]:
    """Joins the chunks in which one writer stored a segment. The result is as old as its oldest chunk."""

    def source(event: Reuse) -> tuple[object, ...]:
        return event.segment, event.writer, event.writer_segment, event.tier

    joined: list[Reuse] = []
    for event in events:
        if joined and source(last := joined[-1]) == source(event):
            written_at = last.written_at and event.written_at and min(last.written_at, event.written_at)
            joined[-1] = replace(last, tokens=last.tokens + event.tokens, written_at=written_at)
        else:
            joined.append(event)
    return joined


def _exposure_of_unknown_writer(
    recipient: TrackedRequest, own: SegmentSlice, tier: Tier, at: int
) -> Exposure:
    """Describes the text by the recipient's labels, since it is the same text, but names no owner."""
    labels = replace(own.labels, scope=intersect_scopes(own.labels.scope, "entity"), owner=None, person=None)
    caller = recipient.labelled.caller
    return Exposure(
        at,
        recipient.handle,
        own.segment,
        own.start,
        own.tokens,
        labels,
        caller.entity,
        None,
        tier=tier,
        consumer_person=caller.person,
    )


def segment_fingerprints(secret: Key, request: TrackedRequest, key: CacheKey, tokens: IntArray) -> list[str]:
    """Fingerprints each segment's tokens or, in a trace, the blocks that it overlaps."""
    found = []
    for start, end in zip(request.starts, request.starts[1:], strict=False):
        if key.offsets is not None:
            start, end = bisect_right(key.offsets, start) - 1, bisect_left(key.offsets, end)
        found.append(fingerprint(secret, tokens[start:end].tobytes()))
    return found


def hit_segments(request: TrackedRequest) -> tuple[HitSegment, ...]:
    cached = sum(request.cached or ())
    fingerprints: Sequence[str | None] = request.fingerprints or [None for _ in request.lengths]
    return tuple(
        HitSegment(labels, tokens, min(max(cached - start, 0), tokens), digest if labels.public else None)
        for labels, tokens, start, digest in zip(
            request.labelled.segments,
            request.lengths,
            request.starts,
            fingerprints,
            strict=False,
        )
    )
