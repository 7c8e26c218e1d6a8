"""The ordered messages from a scheduler to its tracker process, and the evict commands that come back.

They hold token ids and block hashes, so they go through a pipe and are never stored or logged. Both ends
run the same installation, so the format may change. Tokens are the bytes of an `array("q")`.
"""

import secrets
from array import array
from collections.abc import Iterator, Sequence
from typing import Literal

import msgspec
from msgspec import Struct

from cacheledger.core.controls import ControlsStatus, Purge
from cacheledger.core.events import CacheContract, DecisionEvent, EvictionCause, Tier


class _PipeMessage(Struct, tag=True, array_like=True, gc=False):
    pass


class ReplicaStarted(_PipeMessage):
    replica: int
    contract: CacheContract
    warnings: list[str]
    tool_call_tokens: list[int]
    """Tokens with which this model opens a tool call."""
    bigram_keys: bool = False
    """The cache finds a token's state by that token and the next, as under EAGLE."""
    process: str = msgspec.field(default_factory=lambda: secrets.token_hex(8))
    """Names the scheduler's process. A tracker that is restarted gets the same one."""
    counted_sample: int = 0
    """With n > 1, the sample whose look-up counts: 0 if the engine sends a hidden warm-up, or else 1."""
    untracked_copies: bool = False
    """The engine copies state to a place whose stores and evictions it does not report.

    A failed load from there may also evict pages in any order.
    """


class RequestAdmitted(_PipeMessage):
    at: int
    number: int
    """The reporter's number for the request, by which later messages name it."""
    metadata: str | None
    """The request's `RequestMetadata`, as JSON."""
    request_id: str | None
    sample: int
    tokens: bytes
    namespace: tuple[str | None, ...]
    cached: tuple[int, int, int] | None
    """Cached tokens: the total, from the host, and from storage. None if the look-up is counted elsewhere."""
    media: Sequence[tuple[int, bytes]] = ()
    """Each media item's first token and identity, which are part of the engine's cache key."""
    scored_from: int | None = None
    """The first token whose log-probability was requested. Nothing is reused from there on."""


class PageRanges(Struct, gc=False):
    """Runs of consecutive page ids, each as its first id and the id after its last."""

    ranges: list[tuple[int, int]]


Pages = list[int] | PageRanges


def page_ids(pages: Pages) -> Sequence[int]:
    if isinstance(pages, list):
        return pages
    ids = array("q")
    for first, stop in pages.ranges:
        ids.extend(range(first, stop))
    return ids


class PagesStored(_PipeMessage):
    """A request put the pages that end at position `end` on the device."""

    at: int
    number: int
    end: int
    pages: Pages
    output: bytes
    duplicates: bool = False
    """Other pages hold the same state, and look-ups find those."""


class DuplicatesPromoted(_PipeMessage):
    """Look-ups now find these duplicates, since the pages that they duplicated have been removed."""

    pages: list[int]


class PagesCopied(_PipeMessage):
    """Existing pages were copied into a tier."""

    at: int
    pages: Pages
    tier: Tier


class PagesRemoved(_PipeMessage):
    at: int
    pages: Pages
    tier: Tier
    displaced_by: int | None
    """The request that needed the room."""
    cause: EvictionCause = "pressure"


class CacheCleared(_PipeMessage):
    at: int


class RequestFinished(_PipeMessage):
    at: int
    number: int
    output: bytes
    first_token_at_us: int | None
    aborted: bool


class MessagesLost(_PipeMessage):
    since: int
    count: int
    reason: str
    running: list[int]


class KeepAlive(_PipeMessage):
    """Sent by an idle scheduler too, which is how it finds that its tracker has died."""


class ControlsAdopted(_PipeMessage):
    """One of the HTTP workers now decides requests under this version of the controls, with this status."""

    at: int
    version: int
    purges: tuple[Purge, ...]
    worker: int = 0
    workers: int = 1
    status: ControlsStatus = "fresh"


class RefusalDecided(_PipeMessage):
    decision: DecisionEvent


class QueueChanged(_PipeMessage):
    """Requests found waiting when purges were adopted, and those of them that have since left the queue."""

    added: dict[str, str]
    """Each request's encoded metadata, by its id."""
    left: list[str]


class EvictTarget(Struct, array_like=True):
    """The whole cache key of a leaf, whose state from element `start` on is to be evicted."""

    elements: bytes
    namespace: tuple[str | None, ...]
    media: Sequence[tuple[int, bytes]]
    start: int
    cause: Literal["purge", "expiry"]
    pages: bytes = b""
    """The device's pages from `start` on, for an engine that evicts by page and not by key."""


class EvictCommand(_PipeMessage):
    """From the tracker to every rank. A flush replaces the evictions, if the engine is idle."""

    targets: list[EvictTarget]
    flush: bool = False


class EvictAck(_PipeMessage):
    """Acknowledges an evict command, after reporting any evictions that it caused."""


class TrackerReady(_PipeMessage):
    """The tracker's first message. It has read its settings and opened the spool."""


PipeMessage = (
    ReplicaStarted
    | RequestAdmitted
    | PagesStored
    | DuplicatesPromoted
    | PagesCopied
    | PagesRemoved
    | CacheCleared
    | RequestFinished
    | MessagesLost
    | KeepAlive
    | ControlsAdopted
    | RefusalDecided
    | QueueChanged
    | EvictCommand
    | EvictAck
    | TrackerReady
)

_scratch = bytearray()  # Reused, since growing a new buffer costs as much as the encoding.
_encoder = msgspec.msgpack.Encoder()
_decoder: msgspec.msgpack.Decoder[PipeMessage] = msgspec.msgpack.Decoder(PipeMessage)


def encode_message(message: PipeMessage) -> bytes:
    """Returns the message with its length in front. Not thread-safe."""
    _encoder.encode_into(message, _scratch)
    return len(_scratch).to_bytes(4, "big") + _scratch


def decode_messages(buffer: bytearray) -> Iterator[PipeMessage]:
    """Takes each whole message off the front of `buffer`."""
    while len(buffer) >= (end := 4 + int.from_bytes(buffer[:4], "big")):
        data = buffer[4:end]
        del buffer[:end]
        yield _decoder.decode(data)
