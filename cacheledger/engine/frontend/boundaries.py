"""Where each piece of a conversation begins in the templated, tokenised prompt.

No template is rendered again and no text is tokenised again: each piece's text is looked for in the bytes
that the tokens spell. Scaffolding thus falls to the piece before it. Scope only narrows along a prompt, so
starting early is the safe side, and every doubt is settled that way.
"""

from collections.abc import Sequence
from typing import NamedTuple

from cacheledger.engine.frontend.content_parts import ContentPart
from cacheledger.engine.frontend.token_offsets import TokenOffsets

_MAX_MISSES = 32  # each miss reads the prompt once; past this many, the rest is taken as missed
_MAX_CANDIDATES = 16
_SCAFFOLDING_BYTES = 96  # a wider gap may hold a piece that the template rewrote


class LocatedPart(NamedTuple):
    """A piece and its first byte. `text_at` is where its text lies, if that was found as it is."""

    piece: ContentPart
    start: int
    text_at: int | None = None


def locate_parts(
    prompt: TokenOffsets,
    pieces: Sequence[ContentPart],
    tool_marks: Sequence[str] = (),
    media: Sequence[int] = (),
) -> list[LocatedPart]:
    """The pieces that the prompt holds, in order. Where two start together, the earlier was not found.

    The earliest of `tool_marks` starts the tool schemas, and `media` lists each medium's first token.
    """
    spans = _locate_verbatim(prompt, pieces)
    limits = _next_starts(spans, len(prompt.text))
    positions = iter(media if len(media) == sum(piece.rendering == "media" for piece in pieces) else ())
    placed: list[LocatedPart] = []
    cursor = 0
    for piece, span, limit in zip(pieces, spans, limits, strict=True):
        if span:
            cursor = span[1]
            placed.append(LocatedPart(piece, span[0], cursor - len(utf8(piece.text.rstrip()))))
        elif piece.rendering == "verbatim":
            placed.append(LocatedPart(piece, cursor))
        elif piece.rendering == "media":
            cursor = max(cursor, min(prompt.byte_at(next(positions, 0)), limit))
            placed.append(LocatedPart(piece, cursor))
        elif (text := utf8(piece.text.strip())) and (start := prompt.text.find(text, cursor, limit)) >= 0:
            cursor = start + len(text)
            placed.append(LocatedPart(piece, start))
        elif limit - cursor > _SCAFFOLDING_BYTES:
            placed.append(LocatedPart(piece, cursor))
    if (tools_at := _locate_tools(prompt, tool_marks, spans)) is not None:
        before = sum(each.start < tools_at for each in placed)
        placed.insert(before, LocatedPart(ContentPart("tools", "tools"), tools_at))
    return placed


def utf8(text: str) -> bytes:
    return text.encode(errors="replace")


def _locate_verbatim(prompt: TokenOffsets, pieces: Sequence[ContentPart]) -> list[tuple[int, int] | None]:
    """Byte spans of the verbatim pieces that are there. Templates may trim them."""
    texts = [utf8(piece.text.strip()) if piece.rendering == "verbatim" else b"" for piece in pieces]
    # From the end first: how late each may lie and leave room for those after it.
    latest, limit, misses = [-1] * len(texts), len(prompt.text), 0
    for index in reversed(range(len(texts))):
        if texts[index] and misses < _MAX_MISSES:
            latest[index] = prompt.text.rfind(texts[index], 0, limit)
            if latest[index] < 0:
                misses += 1
            else:
                limit = latest[index]
    spans: list[tuple[int, int] | None] = []
    cursor = 0
    for piece, text, last in zip(pieces, texts, latest, strict=True):
        if last < 0:
            spans.append(None)
            continue
        start = _choose_occurrence(prompt, text, cursor, last)
        indent = utf8(piece.text[: len(piece.text) - len(piece.text.lstrip())])
        trimmed = not prompt.text.endswith(indent, cursor, start)
        cursor = start + len(text)
        spans.append((start if trimmed else start - len(indent), cursor))
    return spans


def _choose_occurrence(prompt: TokenOffsets, text: bytes, cursor: int, last: int) -> int:
    """The first occurrence that a control token closes, else the first: "user" is also a role's name."""
    first = start = prompt.text.find(text, cursor)
    if first == last:
        return first
    for _ in range(_MAX_CANDIDATES):
        if prompt.closes_at(start + len(text)) and not prompt.inside_control(start):
            return start
        if (start := prompt.text.find(text, start + 1, last + len(text))) < 0:
            break
    return first


def _next_starts(spans: Sequence[tuple[int, int] | None], end: int) -> list[int]:
    limits = []
    for span in reversed(spans):
        limits.append(end)
        end = span[0] if span else end
    return limits[::-1]


def _locate_tools(
    prompt: TokenOffsets, tools: Sequence[str], spans: Sequence[tuple[int, int] | None]
) -> int | None:
    """Templates put the schemas in different gaps between contents, and some in none."""
    marks = [utf8(text) for text in tools if text]
    cursor = 0
    for start, end in [*filter(None, spans), (len(prompt.text), 0)] if marks else ():
        if found := [at for mark in marks if (at := prompt.text.find(mark, cursor, start)) >= 0]:
            return min(found)
        cursor = end
    return None
