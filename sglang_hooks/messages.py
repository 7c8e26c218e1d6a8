"""What a scheduler tells its tracker process, in the order that it happened, and the orders that come back.

These hold token ids and block hashes, so they go through a pipe and are never written or logged.
Both ends are one installation, so this is no stable format. Tokens are the bytes of an `array("q")`.
"""

from collections.abc import Iterator, Sequence
from typing import Literal

import msgspec
from msgspec import Struct

from ledger.core.controls import Purge
from ledger.core.events import Contract, Decision, EvictionCause, Tier


class _Message(Struct, tag=True, array_like=True, gc=False):
    pass


class Started(_Message):
    replica: int
    contract: Contract
    warnings: list[str]
    tool_call_tokens: list[int]
    """Tokens with which this model opens a tool call."""


class Admitted(_Message):
    at: int
    key: int
    note: str | None
    request_id: str | None
    sample: int
    tokens: bytes
    namespace: tuple[str | None, str | None]
    cached: tuple[int, int, int] | None
    """In all, from the host, and from storage. None where the look-up was counted already, or elsewhere."""
    media: Sequence[tuple[int, bytes]] = ()
    """Where each medium starts, and its identity: a part of SGLang's key beside the tokens."""
    scored_from: int | None = None
    """The token from which log-probabilities were asked for, and so nothing is reused."""


class Stored(_Message):
    """A request put the pages that end at position `end` on the device."""

    at: int
    key: int
    end: int
    pages: list[int]
    output: bytes


class Copied(_Message):
    """Pages entered a tier, and no request computed them just now."""

    at: int
    pages: list[int]
    tier: Tier


class Removed(_Message):
    at: int
    pages: list[int]
    tier: Tier
    for_key: int | None
    """The request that needed the room."""
    cause: EvictionCause = "pressure"


class Cleared(_Message):
    at: int


class Finished(_Message):
    at: int
    key: int
    output: bytes
    first_token_at_us: int | None
    aborted: bool


class Lost(_Message):
    since: int
    count: int
    reason: str
    running: list[int]


class Alive(_Message):
    """Sent by an idle scheduler too, which is how it finds that its tracker has died."""


class Adopted(_Message):
    """One of the HTTP workers now decides requests under this version of the controls."""

    at: int
    version: int
    purges: tuple[Purge, ...]
    worker: int = 0
    workers: int = 1


class Refused(_Message):
    decision: Decision


class Queued(_Message):
    """Requests found waiting when purges were adopted, and those of them that have since left the queue."""

    notes: dict[str, str]
    left: list[str]


class Leaf(Struct, array_like=True):
    """The whole cache key of a leaf, whose state from element `start` on is to be evicted."""

    elements: bytes
    namespace: tuple[str | None, str | None]
    media: Sequence[tuple[int, bytes]]
    start: int
    cause: Literal["purge", "expiry"]


class Order(_Message):
    """From the tracker to every rank. A flush replaces the evictions, if the engine is idle."""

    leaves: list[Leaf]
    flush: bool = False


class Obeyed(_Message):
    """Follows the evictions that an order caused, if it caused any."""


Message = (
    Started
    | Admitted
    | Stored
    | Copied
    | Removed
    | Cleared
    | Finished
    | Lost
    | Alive
    | Adopted
    | Refused
    | Queued
    | Order
    | Obeyed
)

_scratch = bytearray()  # kept, since growing a new buffer costs as much as the encoding
_encoder = msgspec.msgpack.Encoder()
_decoder: msgspec.msgpack.Decoder[Message] = msgspec.msgpack.Decoder(Message)


def frame(message: Message) -> bytes:
    """For one thread."""
    _encoder.encode_into(message, _scratch)
    return len(_scratch).to_bytes(4, "big") + _scratch


def unframe(buffer: bytearray) -> Iterator[Message]:
    """Takes each whole message off the front of `buffer`."""
    while len(buffer) >= (end := 4 + int.from_bytes(buffer[:4], "big")):
        data = buffer[4:end]
        del buffer[:end]
        yield _decoder.decode(data)
