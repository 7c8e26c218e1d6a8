"""Cuts a prompt into spans: at its pieces, and wherever a label starts or ends inside one."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from hashlib import sha256
from typing import Any, NamedTuple

import msgspec

from cacheledger.core.context import Label
from cacheledger.core.events import MAX_SEGMENTS, SegmentType
from cacheledger.core.policy.labelling import Span
from cacheledger.engine.frontend.boundaries import LocatedPart, locate_parts, utf8
from cacheledger.engine.frontend.content_parts import (
    ContentPart,
    Json,
    read_content_parts,
    tool_schema_markers,
)
from cacheledger.engine.frontend.token_offsets import TokenOffsets


class RequestLabels(NamedTuple):
    """The labels of one request: the context's, and the caller's own."""

    signed: Sequence[Label] = ()
    unsigned: Sequence[Label] = ()


class SpanStart(NamedTuple):
    """A span and its first token. It has no token of its own where the next starts there too."""

    start: int
    span: Span


def segment_conversation(
    prompt: TokenOffsets, body: Json, said: RequestLabels, media: Sequence[int] = ()
) -> list[SpanStart]:
    pieces = read_content_parts(body)
    return _segment_parts(
        prompt, locate_parts(prompt, pieces, tool_schema_markers(body), media), said, body.get("tools")
    )


def segment_text(prompt: TokenOffsets, text: str, said: RequestLabels) -> list[SpanStart]:
    """A raw prompt is its caller's own, but for what labels say and a leading control token."""
    return _segment_parts(prompt, locate_parts(prompt, [ContentPart("user", None, text)]), said, None)


def segment_tokens(tokens: Sequence[int], said: RequestLabels) -> list[SpanStart]:
    said = _verify_digests(_labels_for_message(said, None), tokens)
    return _clamp_starts(
        [SpanStart(start, span) for start, span in _split_at_labels("user", said, 0, len(tokens))]
    )


def split_at_media(cuts: list[SpanStart], media: Sequence[tuple[int, int]]) -> list[SpanStart]:
    """In a raw prompt, make each medium's tokens (first and last included) a span of their own."""
    for first, last in media:
        before = [cut for cut in cuts if cut.start <= first]
        around = before[-1].span
        later = [SpanStart(max(cut.start, last + 1), cut.span) for cut in cuts[len(before) :]]
        cuts = [
            *before,
            SpanStart(first, Span("media", (), around.unsigned)),
            SpanStart(last + 1, around),
            *later,
        ]
    return _clamp_starts(cuts)


def _segment_parts(
    prompt: TokenOffsets, placed: Sequence[LocatedPart], said: RequestLabels, tools: Any
) -> list[SpanStart]:
    if not placed:
        return [SpanStart(0, Span("user"))]
    texts: dict[object, list[str]] = defaultdict(list)
    for each in placed:
        texts[each.piece.message].append(each.piece.text if each.piece.rendering == "verbatim" else "")
    about = {
        message: _verify_digests(
            _labels_for_message(said, message), tools if message == "tools" else "".join(texts[message])
        )
        for message in {label.message for label in (*said.signed, *said.unsigned)}
    }
    cuts = [SpanStart(0, Span("template"))]
    offsets: dict[object, int] = defaultdict(int)
    for piece, start, text_at in placed:
        labels = about.get(piece.message, RequestLabels())
        if not piece.text or piece.rendering != "verbatim":
            cuts.append(SpanStart(prompt.token_at(start), _whole_part_span(piece, labels)))
            continue
        offset = offsets[piece.message]
        offsets[piece.message] += len(piece.text)
        byte, done = text_at or 0, 0
        for character, span in _split_at_labels(piece.type, labels, offset, len(piece.text)):
            byte, done = byte + len(utf8(piece.text[done:character])), character
            cuts.append(SpanStart(prompt.token_at(start if text_at is None else max(start, byte)), span))
    return _clamp_starts(cuts)


def _labels_for_message(said: RequestLabels, message: object) -> RequestLabels:
    return RequestLabels(*([label for label in labels if label.message == message] for labels in said))


def _verify_digests(said: RequestLabels, content: Any) -> RequestLabels:
    """A signed label on other content than it was signed for counts only as the caller's word."""
    signed: list[Label] = []
    unsigned = list(said.unsigned)
    for label in said.signed:
        holds = True
        if label.sha256:
            part = content if label.message == "tools" else content[label.start : label.end]
            data = utf8(part) if isinstance(part, str) else msgspec.json.encode(_plain(part), order="sorted")
            holds = sha256(data).hexdigest() == label.sha256.lower()
        (signed if holds else unsigned).append(label)
    return RequestLabels(signed, unsigned)


def _plain(content: Any) -> list[Any]:
    return list(content or ())


def _whole_part_span(piece: ContentPart, said: RequestLabels) -> Span:
    """Only a label on the whole message covers what is not its text, and a digest of the text does not."""
    signed, unsigned = ([each for each in labels if each.start is each.end is None] for labels in said)
    if piece.message != "tools":
        unsigned += [label for label in signed if label.sha256]
        signed = [label for label in signed if not label.sha256]
    return Span(piece.type, signed, unsigned)


def _split_at_labels(
    type: SegmentType, said: RequestLabels, offset: int, length: int
) -> Iterator[tuple[int, Span]]:
    """The spans of the `length` units that begin `offset` into the labelled text, by their own offsets."""
    edges = {edge for labels in said for label in labels for edge in (label.start, label.end) if edge}
    for at in [offset, *sorted(edge for edge in edges if offset < edge < offset + length)]:
        signed, unsigned = (
            [each for each in labels if (each.start or 0) <= at and (each.end is None or at < each.end)]
            for labels in said
        )
        yield at - offset, Span(type, signed, unsigned)


def _clamp_starts(cuts: list[SpanStart]) -> list[SpanStart]:
    """Starts never go back, and past the limit all that follows is one segment, as narrow as its parts."""
    ceiling = cuts[min(len(cuts), MAX_SEGMENTS - 1) - 1].start
    bounded = []
    for start, span in reversed(cuts):
        ceiling = min(ceiling, start)
        bounded.append(SpanStart(ceiling, span))
    return bounded[::-1]
