"""What the tracker knows of one request. It holds no token, so the mirror may keep it as a writer."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

from cacheledger.core.events import Caller, ContextStatus, Miss, SegmentLabels
from cacheledger.core.policy.labelling import LabelledPrompt
from cacheledger.core.scopes import Identity
from cacheledger.engine.tracker.prefix_history import BlockHashes


class CachedTokens(NamedTuple):
    """The engine's own count of cached tokens. The tiers follow each other along the prompt."""

    device: int = 0
    host: int = 0
    storage: int = 0


class SegmentSlice(NamedTuple):
    """Tokens `start` to `start + tokens` of a segment. The output follows the last segment."""

    segment: int
    start: int
    tokens: int
    labels: SegmentLabels


@dataclass(slots=True, eq=False, repr=False)
class TrackedRequest:
    """One caller's request, including all of its samples and any repeated admissions."""

    handle: str
    """From `request_handle`."""
    labelled: LabelledPrompt
    lengths: Sequence[int]
    """The tokens in each of `labelled.segments`. They sum to the prompt."""
    model: str
    salt: str | None = None
    """The salt that the caller asked for, even if the route dropped it. Events hold only its fingerprint."""
    endpoint: str | None = None
    context: ContextStatus = "signed"
    reuse_key: dict[str, str] | None = None
    controls_version: int | None = None
    """The version of the controls under which the request was decided."""
    expires_at: Sequence[int | None] = ()
    """When each segment's state expires, and then the output's."""
    store_until: int | None = None
    """The token from which nothing may be stored."""
    media: Sequence[tuple[int, bytes]] = ()
    """What the engine needs, beside the key, to find this request's state again."""

    purged_from: dict[int, int] = field(init=False, default_factory=dict)
    """For each purge that covers any of it, the first token covered."""
    starts: list[int] = field(init=False)
    admitted_at: int | None = field(init=False, default=None)
    cached: CachedTokens | None = field(init=False, default=None)
    fingerprints: Sequence[str] = field(init=False, default=())
    misses: tuple[Miss, ...] = field(init=False, default=())
    block_hashes: BlockHashes | None = field(init=False, default=None)
    finished: bool = field(init=False, default=False)

    def __post_init__(self) -> None:
        if len(self.lengths) != len(self.labelled.segments):
            raise ValueError("a request needs one length for each segment")
        self.starts = list(accumulate(self.lengths, initial=0))

    @classmethod
    def internal(cls, handle: str, model: str) -> "TrackedRequest":
        """A warm-up or health check. What it stores is public and has no owner. Never call `finish` on it."""
        public = SegmentLabels("template", "public", "public")
        return cls(handle, LabelledPrompt(Caller(), Identity(), (), (), public, False), (), model)

    @property
    def prompt_tokens(self) -> int:
        return self.starts[-1]

    def segment_slices(self, start: int, end: int) -> Iterator[SegmentSlice]:
        """Tokens `start` to `end` of the prompt and the output after it, cut at segment boundaries."""
        while start < end:
            segment = bisect_right(self.starts, start) - 1
            if segment < len(self.lengths):
                stop, labels = min(end, self.starts[segment + 1]), self.labelled.segments[segment]
            else:
                stop, labels = end, self.labelled.output
            yield SegmentSlice(segment, start - self.starts[segment], stop - start, labels)
            start = stop
