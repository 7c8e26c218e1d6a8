"""Splits a prompt into spans: at each content part, and where a label or an approved text starts or ends."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from hashlib import sha256
from typing import Any, NamedTuple

import msgspec

from cacheledger.core.context import Label
from cacheledger.core.events import MAX_SEGMENTS, SegmentType
from cacheledger.core.policy.labelling import Span
from cacheledger.core.public_prompts import NO_PUBLIC_PROMPTS, PublicPromptIndex
from cacheledger.engine.frontend.approvals import ApprovedPrefix, find_approved_prefixes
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
    prompt: TokenOffsets,
    body: Json,
    request_labels: RequestLabels,
    media: Sequence[int] = (),
    public_prompts: PublicPromptIndex = NO_PUBLIC_PROMPTS,
) -> list[SpanStart]:
    parts = read_content_parts(body)
    return _segment_parts(
        prompt,
        locate_parts(prompt, parts, tool_schema_markers(body), media),
        request_labels,
        body.get("tools"),
        public_prompts,
    )


def segment_text(
    prompt: TokenOffsets,
    text: str,
    request_labels: RequestLabels,
    public_prompts: PublicPromptIndex = NO_PUBLIC_PROMPTS,
) -> list[SpanStart]:
    """Treats a raw prompt as user text, except for labelled ranges and a leading control token."""
    return _segment_parts(
        prompt, locate_parts(prompt, [ContentPart("user", None, text)]), request_labels, None, public_prompts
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
    prompt: TokenOffsets,
    located: Sequence[LocatedPart],
    request_labels: RequestLabels,
    tools: Any,
    public_prompts: PublicPromptIndex,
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
    signed_messages = {label.message for label in request_labels.signed}
    prefixes = find_approved_prefixes(located, public_prompts, tools, signed_messages)
    starts = [SpanStart(0, Span("template"))]
    offsets: dict[object, int] = defaultdict(int)
    after_approved: SpanStart | None = None
    for each, approved in zip(located, prefixes, strict=True):
        part = each.part
        labels = labels_by_message.get(part.message, RequestLabels())
        if not part.text or part.rendering != "verbatim":
            span = _whole_part_span(part, labels)._replace(approved=approved.whole)
            spans = [SpanStart(prompt.token_at(each.start), span)]
        else:
            spans = list(_text_spans(prompt, each, labels, offsets[part.message], approved))
            offsets[part.message] += len(part.text)
        if after_approved:
            # An approval ends with its text, so the template's text after it belongs to the next part.
            spans[0] = spans[0]._replace(start=after_approved.start)
            after_approved = None
        if approved.whole and each.text_at is not None:
            end = each.text_at + len(utf8(part.text[: approved.characters]))
            after_approved = SpanStart(prompt.token_at(end), spans[-1].span._replace(approved=False))
        starts += spans
    return _clamp_starts([*starts, after_approved] if after_approved else starts)


def _text_spans(
    prompt: TokenOffsets, located: LocatedPart, labels: RequestLabels, offset: int, approved: ApprovedPrefix
) -> Iterator[SpanStart]:
    """Splits a part's text, which begins `offset` characters into its message."""
    part, start, text_at = located
    approved_end = len(part.text) if approved.whole else approved.characters
    byte, done = text_at or 0, 0
    for character, span in _split_at_labels(part.type, labels, offset, len(part.text), approved_end):
        byte, done = byte + len(utf8(part.text[done:character])), character
        yield SpanStart(prompt.token_at(start if text_at is None else max(start, byte)), span)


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
    type: SegmentType, request_labels: RequestLabels, offset: int, length: int, approved_end: int = 0
) -> Iterator[tuple[int, Span]]:
    """Splits `length` characters or tokens, from `offset` of a message. Starts are relative to `offset`."""
    edges = {
        edge for labels in request_labels for label in labels for edge in (label.start, label.end) if edge
    }
    edges.add(offset + approved_end)
    for at in [offset, *sorted(edge for edge in edges if offset < edge < offset + length)]:
        signed, unsigned = (
            [each for each in labels if (each.start or 0) <= at and (each.end is None or at < each.end)]
            for labels in request_labels
        )
        yield at - offset, Span(type, signed, unsigned, at - offset < approved_end)


def _clamp_starts(starts: list[SpanStart]) -> list[SpanStart]:
    """Makes the starts non-decreasing. Spans past the limit merge into one, with their narrowest scope."""
    ceiling = starts[min(len(starts), MAX_SEGMENTS - 1) - 1].start
    bounded = []
    for start, span in reversed(starts):
        ceiling = min(ceiling, start)
        bounded.append(SpanStart(ceiling, span))
    return bounded[::-1]
