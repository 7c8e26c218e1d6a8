"""What a note means to the tracker: the request that it describes, and that request's cache key."""

from array import array
from collections.abc import Sequence
from itertools import accumulate, pairwise

from cacheledger.core.enforcement.ruling import fork_value
from cacheledger.engine.request_metadata import RequestMetadata
from cacheledger.engine.tracker.request import TrackedRequest


def request_from_metadata(note: RequestMetadata, handle: str, model: str, tokens: int) -> TrackedRequest:
    if note.internal:
        return TrackedRequest.internal(handle, model)
    labelled, lengths = note.labelled, note.lengths
    if sum(lengths) != tokens and lengths and note.decision:
        # The scheduler padded or cut the prompt. Its key still forks, and must be purged, as was decided.
        starts = [min(start, tokens) for start in accumulate(lengths[:-1], initial=0)]
        lengths = tuple(end - start for start, end in pairwise([*starts, tokens]))
    elif sum(lengths) != tokens:
        # The scheduler changed the prompt, as it does for a session: all of it is as narrow as its end.
        last = labelled.segments[-1] if labelled.segments else labelled.output
        labelled, lengths = labelled._replace(segments=(last,), versions=(None,)), (tokens,)
    return TrackedRequest(
        handle,
        labelled,
        lengths,
        model,
        note.salt,
        note.endpoint,
        note.context,
        note.reuse_key,
        note.decision.controls_version if note.decision else None,
        note.expires_at,
        note.store_until,
    )


def forked(tokens: "array[int]", forks: Sequence[tuple[int, int]], first: int = 0) -> "array[int]":
    """The part of the scheduler's key that stands for these tokens, which begin at position `first`."""
    elements = tokens[:] if forks else tokens
    for position, salt in forks:
        if 0 <= (index := position - first) < len(elements):
            elements[index] = fork_value(salt, elements[index])
    return elements
