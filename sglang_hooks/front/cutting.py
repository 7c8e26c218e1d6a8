"""Cuts a prompt into spans: at its pieces, and wherever a label starts or ends inside one."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from hashlib import sha256
from typing import Any, NamedTuple

import msgspec

from ledger.core.context import Label
from ledger.core.events import MAX_SEGMENTS, SegmentType
from ledger.core.policy.labelling import Span
from sglang_hooks.front.boundaries import Placed, place, utf8
from sglang_hooks.front.pieces import Json, Piece, read_pieces, tool_marks
from sglang_hooks.front.spelling import Spelling


class Said(NamedTuple):
    """The labels of one request: the context's, and the caller's own."""

    signed: Sequence[Label] = ()
    unsigned: Sequence[Label] = ()


class Cut(NamedTuple):
    """A span and its first token. It has no token of its own where the next starts there too."""

    start: int
    span: Span


def cut_conversation(prompt: Spelling, body: Json, said: Said, media: Sequence[int] = ()) -> list[Cut]:
    pieces = read_pieces(body)
    return _cut(prompt, place(prompt, pieces, tool_marks(body), media), said, body.get("tools"))


def cut_text(prompt: Spelling, text: str, said: Said) -> list[Cut]:
    """A raw prompt is its caller's own, but for what labels say and a leading control token."""
    return _cut(prompt, place(prompt, [Piece("user", None, text)]), said, None)


def cut_tokens(tokens: Sequence[int], said: Said) -> list[Cut]:
    said = _checked(_about(said, None), tokens)
    return _bounded([Cut(start, span) for start, span in _spans("user", said, 0, len(tokens))])


def mark_media(cuts: list[Cut], media: Sequence[tuple[int, int]]) -> list[Cut]:
    """In a raw prompt, make each medium's tokens (first and last included) a span of their own."""
    for first, last in media:
        before = [cut for cut in cuts if cut.start <= first]
        around = before[-1].span
        later = [Cut(max(cut.start, last + 1), cut.span) for cut in cuts[len(before) :]]
        cuts = [*before, Cut(first, Span("media", (), around.unsigned)), Cut(last + 1, around), *later]
    return _bounded(cuts)


def _cut(prompt: Spelling, placed: Sequence[Placed], said: Said, tools: Any) -> list[Cut]:
    if not placed:
        return [Cut(0, Span("user"))]
    texts: dict[object, list[str]] = defaultdict(list)
    for each in placed:
        texts[each.piece.message].append(each.piece.text if each.piece.rendering == "verbatim" else "")
    about = {
        message: _checked(_about(said, message), tools if message == "tools" else "".join(texts[message]))
        for message in {label.message for label in (*said.signed, *said.unsigned)}
    }
    cuts = [Cut(0, Span("template"))]
    offsets: dict[object, int] = defaultdict(int)
    for piece, start, text_at in placed:
        labels = about.get(piece.message, Said())
        if not piece.text or piece.rendering != "verbatim":
            cuts.append(Cut(prompt.token_at(start), _whole(piece, labels)))
            continue
        offset = offsets[piece.message]
        offsets[piece.message] += len(piece.text)
        byte, done = text_at or 0, 0
        for character, span in _spans(piece.type, labels, offset, len(piece.text)):
            byte, done = byte + len(utf8(piece.text[done:character])), character
            cuts.append(Cut(prompt.token_at(start if text_at is None else max(start, byte)), span))
    return _bounded(cuts)


def _about(said: Said, message: object) -> Said:
    return Said(*([label for label in labels if label.message == message] for labels in said))


def _checked(said: Said, content: Any) -> Said:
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
    return Said(signed, unsigned)


def _plain(content: Any) -> list[Any]:
    return list(content or ())


def _whole(piece: Piece, said: Said) -> Span:
    """Only a label on the whole message covers what is not its text, and a digest of the text does not."""
    signed, unsigned = ([each for each in labels if each.start is each.end is None] for labels in said)
    if piece.message != "tools":
        unsigned += [label for label in signed if label.sha256]
        signed = [label for label in signed if not label.sha256]
    return Span(piece.type, signed, unsigned)


def _spans(type: SegmentType, said: Said, offset: int, length: int) -> Iterator[tuple[int, Span]]:
    """The spans of the `length` units that begin `offset` into the labelled text, by their own offsets."""
    edges = {edge for labels in said for label in labels for edge in (label.start, label.end) if edge}
    for at in [offset, *sorted(edge for edge in edges if offset < edge < offset + length)]:
        signed, unsigned = (
            [each for each in labels if (each.start or 0) <= at and (each.end is None or at < each.end)]
            for labels in said
        )
        yield at - offset, Span(type, signed, unsigned)


def _bounded(cuts: list[Cut]) -> list[Cut]:
    """Starts never go back, and past the limit all that follows is one segment, as narrow as its parts."""
    ceiling = cuts[min(len(cuts), MAX_SEGMENTS - 1) - 1].start
    bounded = []
    for start, span in reversed(cuts):
        ceiling = min(ceiling, start)
        bounded.append(Cut(ceiling, span))
    return bounded[::-1]
