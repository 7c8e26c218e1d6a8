"""Builds the tracker's view of a request from the metadata that the HTTP process attached."""

from itertools import accumulate, pairwise

from cacheledger.engine.request_metadata import RequestMetadata
from cacheledger.engine.tracker.request import TrackedRequest


def request_from_metadata(metadata: RequestMetadata, handle: str, model: str, tokens: int) -> TrackedRequest:
    if metadata.internal:
        return TrackedRequest.internal(handle, model)
    labelled, lengths = metadata.labelled, metadata.lengths
    if sum(lengths) != tokens and lengths and metadata.decision:
        # The scheduler padded or truncated the prompt. Forks and purges still use the decided boundaries.
        starts = [min(start, tokens) for start in accumulate(lengths[:-1], initial=0)]
        lengths = tuple(end - start for start, end in pairwise([*starts, tokens]))
    elif sum(lengths) != tokens:
        # The scheduler changed the prompt, as for a session. Label all of it like its last segment.
        last = labelled.segments[-1] if labelled.segments else labelled.output
        labelled, lengths = labelled._replace(segments=(last,), versions=(None,)), (tokens,)
    return TrackedRequest(
        handle,
        labelled,
        lengths,
        model,
        metadata.salt,
        metadata.endpoint,
        metadata.context,
        metadata.reuse_key,
        metadata.decision.controls_version if metadata.decision else None,
        metadata.expires_at,
        metadata.store_until,
    )
