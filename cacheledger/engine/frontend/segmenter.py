"""Splits a prompt into spans: at each content part, and wherever a label starts or ends inside one."""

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
    """A request's labels: those in its signed context, and those that the caller sent unsigned."""

    signed: Sequence[Label] = ()
    unsigned: Sequence[Label] = ()


class SpanStart(NamedTuple):
    """A span and its first token. The span is empty if the next one starts at the same token."""

    start: int
    span: Span


def segment_conversation(
    prompt: TokenOffsets, body: Json, request_labels: RequestLabels, media: Sequence[int] = ()
) -> list[SpanStart]:
    parts = read_content_parts(body)
    return _segment_parts(
        prompt,
        locate_parts(prompt, parts, tool_schema_markers(body), media),
        request_labels,
        body.get("tools"),
    )


def segment_text(prompt: TokenOffsets, text: str, request_labels: RequestLabels) -> list[SpanStart]:
    """Treats a raw prompt as user text, except for labelled ranges and a leading control token."""
    return _segment_parts(
        prompt, locate_parts(prompt, [ContentPart("user", None, text)]), request_labels, None
    )


def segment_tokens(tokens: Sequence[int], request_labels: RequestLabels) -> list[SpanStart]:
    request_labels = _verify_digests(_labels_for_message(request_labels, None), tokens)
    return _clamp_starts(
        [SpanStart(start, span) for start, span in _split_at_labels("user", request_labels, 0, len(tokens))]
    )


def split_at_media(starts: list[SpanStart], media: Sequence[tuple[int, int]]) -> list[SpanStart]:
    """Makes each media item of a raw prompt a span. `media` holds each item's first and last token."""
    for first, last in media:
        before = [each for each in starts if each.start <= first]
        around = before[-1].span
        later = [SpanStart(max(each.start, last + 1), each.span) for each in starts[len(before) :]]
        starts = [
            *before,
            SpanStart(first, Span("media", (), around.unsigned)),
            SpanStart(last + 1, around),
            *later,
        ]
    return _clamp_starts(starts)


def _segment_parts(
    prompt: TokenOffsets, located: Sequence[LocatedPart], request_labels: RequestLabels, tools: Any
) -> list[SpanStart]:
    if not located:
        return [SpanStart(0, Span("user"))]
    texts: dict[object, list[str]] = defaultdict(list)
    for each in located:
        texts[each.part.message].append(each.part.text if each.part.rendering == "verbatim" else "")
    labels_by_message = {
        message: _verify_digests(
            _labels_for_message(request_labels, message),
            tools if message == "tools" else "".join(texts[message]),
        )
        for message in {label.message for label in (*request_labels.signed, *request_labels.unsigned)}
    }
    starts = [SpanStart(0, Span("template"))]
    offsets: dict[object, int] = defaultdict(int)
    for part, start, text_at in located:
        labels = labels_by_message.get(part.message, RequestLabels())
        if not part.text or part.rendering != "verbatim":
            starts.append(SpanStart(prompt.token_at(start), _whole_part_span(part, labels)))
            continue
        offset = offsets[part.message]
        offsets[part.message] += len(part.text)
        byte, done = text_at or 0, 0
        for character, span in _split_at_labels(part.type, labels, offset, len(part.text)):
            byte, done = byte + len(utf8(part.text[done:character])), character
            starts.append(SpanStart(prompt.token_at(start if text_at is None else max(start, byte)), span))
    return _clamp_starts(starts)


def _labels_for_message(request_labels: RequestLabels, message: object) -> RequestLabels:
    return RequestLabels(
        *([label for label in labels if label.message == message] for labels in request_labels)
    )


def _verify_digests(request_labels: RequestLabels, content: Any) -> RequestLabels:
    """Treats a signed label as unsigned if its digest does not match the content."""
    signed: list[Label] = []
    unsigned = list(request_labels.unsigned)
    for label in request_labels.signed:
        verified = True
        if label.sha256:
            covered = content if label.message == "tools" else content[label.start : label.end]
            data = _encode_for_digest(covered)
            verified = sha256(data).hexdigest() == label.sha256.lower()
        (signed if verified else unsigned).append(label)
    return RequestLabels(signed, unsigned)


def _encode_for_digest(content: Any) -> bytes:
    if isinstance(content, str):
        return utf8(content)
    return msgspec.json.encode(list(content or ()), order="sorted")


def _whole_part_span(part: ContentPart, request_labels: RequestLabels) -> Span:
    """Labels a part with no verbatim text. Only labels on the whole message apply to it.

    A label with a digest counts as unsigned here, since its digest covers only the message's text.
    """
    signed, unsigned = (
        [each for each in labels if each.start is each.end is None] for labels in request_labels
    )
    if part.message != "tools":
        unsigned += [label for label in signed if label.sha256]
        signed = [label for label in signed if not label.sha256]
    return Span(part.type, signed, unsigned)


def _split_at_labels(
    type: SegmentType, request_labels: RequestLabels, offset: int, length: int
) -> Iterator[tuple[int, Span]]:
    """Splits `length` characters or tokens, from `offset` of a message. Starts are relative to `offset`."""
    edges = {
        edge for labels in request_labels for label in labels for edge in (label.start, label.end) if edge
    }
    for at in [offset, *sorted(edge for edge in edges if offset < edge < offset + length)]:
        signed, unsigned = (
            [each for each in labels if (each.start or 0) <= at and (each.end is None or at < each.end)]
            for labels in request_labels
        )
        yield at - offset, Span(type, signed, unsigned)


def _clamp_starts(starts: list[SpanStart]) -> list[SpanStart]:
    """Makes the starts non-decreasing. Spans past the limit merge into one, with their narrowest scope."""
    ceiling = starts[min(len(starts), MAX_SEGMENTS - 1) - 1].start
    bounded = []
    for start, span in reversed(starts):
        ceiling = min(ceiling, start)
        bounded.append(SpanStart(ceiling, span))
    return bounded[::-1]
