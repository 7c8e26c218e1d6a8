"""What the tracker knows of one request. It holds no token, so the mirror may keep it as a writer."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Literal, NamedTuple

from ingest.tracking.recall import Trail
from ledger.core.events import Caller, Labels, Miss
from ledger.core.policy.labelling import Labelled
from ledger.core.scopes import Identity


class Cached(NamedTuple):
    """The engine's own count of cached tokens. The tiers follow each other along the prompt."""

    device: int = 0
    host: int = 0
    storage: int = 0


class Piece(NamedTuple):
    """Tokens `start` to `start + tokens` of a segment. The output follows the last segment."""

    segment: int
    start: int
    tokens: int
    labels: Labels


@dataclass(slots=True, eq=False, repr=False)
class Request:
    """One caller's request, however many times the engine admits it and whatever its samples."""

    handle: str
    """From `request_handle`."""
    labelled: Labelled
    lengths: Sequence[int]
    """The tokens in each of `labelled.segments`. They sum to the prompt."""
    model: str
    salt: str | None = None
    """What the caller asked for, whether or not it reached the cache. Only its fingerprint leaves."""
    endpoint: str | None = None
    context: Literal["signed", "gateway", "missing", "expired", "invalid"] = "signed"
    reuse_key: dict[str, str] | None = None
    controls_version: int | None = None
    """Of the controls under which it was decided."""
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
    cached: Cached | None = field(init=False, default=None)
    fingerprints: Sequence[str] = field(init=False, default=())
    misses: tuple[Miss, ...] = field(init=False, default=())
    trail: Trail | None = field(init=False, default=None)
    finished: bool = field(init=False, default=False)

    def __post_init__(self) -> None:
        if len(self.lengths) != len(self.labelled.segments):
            raise ValueError("a request needs one length for each segment")
        self.starts = list(accumulate(self.lengths, initial=0))

    @classmethod
    def of_the_engine(cls, handle: str, model: str) -> "Request":
        """A warm-up or health check: all that it stores is public and nobody's. Never finish it."""
        public = Labels("template", "public", "public")
        return cls(handle, Labelled(Caller(), Identity(), (), (), public, False), (), model)

    @property
    def prompt_tokens(self) -> int:
        return self.starts[-1]

    def pieces(self, start: int, end: int) -> Iterator[Piece]:
        """Tokens `start` to `end` of the prompt and the output after it, cut at segment boundaries."""
        while start < end:
            segment = bisect_right(self.starts, start) - 1
            if segment < len(self.lengths):
                stop, labels = min(end, self.starts[segment + 1]), self.labelled.segments[segment]
            else:
                stop, labels = end, self.labelled.output
            yield Piece(segment, start - self.starts[segment], stop - start, labels)
            start = stop
