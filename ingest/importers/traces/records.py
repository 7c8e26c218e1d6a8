"""The request type that every trace reader returns, and the parsing helpers and limits that they share."""

from array import array
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, NamedTuple, TypeVar

import msgspec
from msgspec import Meta

from cacheledger.core.errors import BadInput
from cacheledger.core.events import SegmentType
from cacheledger.core.scopes import DeclaredScope
from cacheledger.engine.tracker.radix_tree import CacheKey, IntArray

MAX_LINE_BYTES = 4 * 2**20
MAX_PROMPT_TOKENS = 2**25
MAX_TIME = 10**13

Tokens = Annotated[int, Meta(ge=0, le=MAX_PROMPT_TOKENS)]
BlockId = Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)]
TraceTime = Annotated[float, Meta(ge=0, le=MAX_TIME)]
T = TypeVar("T")


class TraceSegment(NamedTuple):
    """A segment of a trace's prompt. No trace format records scopes, so each reader chooses them."""

    type: SegmentType
    scope: DeclaredScope
    tokens: int
    document: str | None = None


class TraceRequest(NamedTuple):
    """One request of a trace. Its segments add up to the whole prompt; its cache key may cover less."""

    at_ms: int
    """The time on the trace's own clock, which may start anywhere."""
    conversation: str
    model: str
    segments: Sequence[TraceSegment]
    key: CacheKey
    output_tokens: int
    first_token_us: int | None = None
    tool_calls: int = 0


def read_json_lines(path: Path, line_type: type[T]) -> Iterator[tuple[str, T]]:
    """Yields each line's location, as "FILE, line N", and its record. Numbers may be written in quotes."""
    decoder = msgspec.json.Decoder(line_type, strict=False)
    if not path.is_file():
        raise BadInput(f"{path}: {'not a regular file' if path.exists() else 'no such file'}")
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_BYTES + 1), ""), 1):
                location = f"{path}, line {number}"
                if len(line) > MAX_LINE_BYTES:
                    raise BadInput(f"{location}: it is longer than the limit of {MAX_LINE_BYTES} bytes")
                if line.lstrip().startswith(("[", "#", "//", "`")):
                    raise BadInput(
                        f"{location}: each line should be one JSON object, not a list, comment or fence"
                    )
                if line.strip():
                    yield location, decode_json(decoder, line, location)
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}") from None


def decode_json(decoder: "msgspec.json.Decoder[T]", text: str, location: str) -> T:
    """Decodes the text, or raises BadInput with a message that starts with `location`."""
    if "\ufffd" in text[:2] or "\0" in text[:2]:
        raise BadInput(f"{location}: it is not UTF-8 text; unpack it, or save it as UTF-8")
    try:
        return decoder.decode(text)
    except msgspec.DecodeError as error:
        raise BadInput(f"{location}: {error}") from None
    except RecursionError:
        raise BadInput(f"{location}: its values are nested too deeply") from None


def block_offsets(blocks: int, block_tokens: int, prompt_tokens: int, location: str) -> IntArray:
    """Returns the token offset of each block boundary. Only the last block may be partial."""
    if blocks > -(-prompt_tokens // block_tokens):
        raise BadInput(
            f"{location}: {blocks} blocks of {block_tokens} tokens are too many "
            f"for a prompt of {prompt_tokens}"
        )
    offsets = array("q", range(0, (blocks + 1) * block_tokens, block_tokens))
    offsets[-1] = min(offsets[-1], prompt_tokens)
    return offsets


def fit_to_prompt(
    segments: Sequence[TraceSegment], rest: TraceSegment, prompt_tokens: int
) -> list[TraceSegment]:
    """Cuts the segments off at the prompt's length, gives `rest` any tokens left, and drops empty ones."""
    fitted = []
    for segment in (*segments, rest._replace(tokens=prompt_tokens)):
        if tokens := min(segment.tokens, prompt_tokens):
            fitted.append(segment if tokens == segment.tokens else segment._replace(tokens=tokens))
            prompt_tokens -= tokens
    return fitted
